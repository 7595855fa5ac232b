package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/ucma"
	"github.com/adverb-rdma/adverb/internal/client/ucma"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// ends holds the device and the addresses of a Route, a Request or a Conn.
type ends struct {
	device        string
	source        verbs.Source
	local, remote netip.AddrPort
}

// Device returns the name of the device, for adverb.Open.
func (e *ends) Device() string { return e.device }

// Source returns the device's port and address, for QPConfig.Source.
func (e *ends) Source() verbs.Source { return e.source }

// LocalAddr returns this end's address.
func (e *ends) LocalAddr() netip.AddrPort { return e.local }

// RemoteAddr returns the peer's address.
func (e *ends) RemoteAddr() netip.AddrPort { return e.remote }

// A notice is an event, or the end of all events.
type notice struct {
	*ucma.Event
	child *id // child is the new ID, if the event is a request.
	err   error
}

// An id is an rdma_cm_id. One goroutine at a time runs its commands, and none after
// destroy, when its number may be another's.
type id struct {
	ucma.ID
	hub *hub
	uid uint64
	cfg *Config
	ud  bool

	ends     ends
	node     *uverbs.Node
	iwarp    bool
	firstPSN uint32         // firstPSN is the first PSN that the peer's QP will send.
	joins    atomic.Bool    // joins is set if the ID is that of a Group.
	busy     sync.WaitGroup // busy counts the commands whose callers have stopped waiting.

	mu      sync.Mutex
	handler func(notice) // handler is set for a listener, or for a connection that is up.
	notices chan notice  // notices buffers what arrives until there is a handler, and is nil afterwards.
}

func newID(cfg *Config, ud bool) *id {
	// A handshake ends at the first event that it did not await, and a connection at
	// the first that is not ignored, so no more than this can matter.
	const mostNotices = 4
	return &id{cfg: cfg, ud: ud, notices: make(chan notice, mostNotices)}
}

func createID(at host, cfg *Config, ud bool) (*id, error) {
	x := newID(cfg, ud)
	space := uint16(abi.RDMA_PS_TCP)
	if ud {
		space = abi.RDMA_PS_UDP
	}
	err := join(at, x)
	if err != nil {
		return nil, err
	}
	if x.ID, err = x.hub.channel.CreateID(x.uid, space); err != nil {
		x.hub.leave(x)
		if errors.Is(err, syscall.EACCES) {
			// ucma_write checks the credentials.
			err = fmt.Errorf("%w (the kernel refuses a process that has changed its credentials since it opened %s)",
				err, ucma.Path)
		}
		return nil, err
	}
	if cfg.TrafficClass != 0 {
		if err := x.SetOption(abi.RDMA_OPTION_ID_TOS, []byte{cfg.TrafficClass}); err != nil {
			x.destroy()
			return nil, fmt.Errorf("set the traffic class: %w", err)
		}
	}
	return x, nil
}

// destroy frees the ID. It must be called once, with no lock that a handler takes. For the
// last ID of a hub, it waits until the hub's goroutine has returned.
func (x *id) destroy() {
	if x.discard() {
		<-x.hub.ended
	}
}

// discard is destroy for the hub's own goroutine. It reports whether the ID was the last.
func (x *id) discard() bool {
	x.busy.Wait()
	_ = x.Destroy() // If it fails, the ID goes with the hub's file.
	return x.hub.leave(x)
}

// locate finds the ID's device and addresses.
func (x *id) locate() error {
	route, err := x.QueryRoute()
	if err != nil {
		return goneIfLost(err)
	}
	x.ends.local = route.Local
	x.ends.remote = route.Remote
	if route.Port == 0 {
		return nil
	}
	if x.node, err = x.hub.nodeOf(&route); err != nil {
		return err
	}
	x.ends.device = x.node.Name
	x.ends.source = verbs.Source{Port: route.Port}
	x.iwarp = x.node.IsIWARP()
	if !x.iwarp {
		x.ends.source.GID = route.GID
	}
	x.nameZones()
	if want := x.cfg.Device; want != "" && want != x.node.Name {
		return fmt.Errorf("the address belongs to %s, not %s: %w (choose a local address of %[2]s)",
			x.node.Name, want, syscall.EADDRNOTAVAIL)
	}
	return nil
}

// goneIfLost names the errno of a command on an ID whose device was removed (ucma_get_ctx).
func goneIfLost(err error) error {
	if errors.Is(err, syscall.ENXIO) {
		return verbs.ErrDeviceGone
	}
	return err
}

// deliver gives a notice to the handler, or keeps it for await. It runs on the hub's goroutine.
func (x *id) deliver(n notice) {
	last := uint32(abi.RDMA_CM_EVENT_DEVICE_REMOVAL)
	if x.joins.Load() {
		last = abi.RDMA_CM_EVENT_MULTICAST_ERROR
	}
	if n.err == nil && n.Type > last {
		return // ADDR_CHANGE, TIMEWAIT_EXIT and any newer ones need no action.
	}
	x.mu.Lock()
	handler := x.handler
	if handler == nil && n.child == nil {
		select {
		case x.notices <- n:
		default:
		}
	}
	x.mu.Unlock()
	if handler != nil {
		handler(n)
	} else if n.child != nil {
		n.child.discard()
	}
}

// handle gives all notices to f, beginning with those that nobody awaited.
func (x *id) handle(f func(notice)) {
	x.mu.Lock()
	x.handler = f
	early := x.notices
	x.notices = nil
	x.mu.Unlock()
	for len(early) > 0 {
		f(<-early)
	}
}

// await returns the next event, with an error unless it is of the type wanted.
func (x *id) await(ctx context.Context, want uint32) (*ucma.Event, error) {
	select {
	case n := <-x.notices:
		return n.expect(want, x.ud)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n notice) expect(want uint32, ud bool) (*ucma.Event, error) {
	if n.err == nil && n.Type != want {
		n.err = errorOf(n.Event, ud)
	}
	return n.Event, n.err
}

// A singleUse holds an ID until one caller takes it.
type singleUse struct {
	mu sync.Mutex
	x  *id
}

var errUsed = fmt.Errorf("it has been used or closed: %w", os.ErrClosed)

func (t *singleUse) take() (*id, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	x := t.x
	t.x = nil
	if x == nil {
		return nil, errUsed
	}
	return x, nil
}
