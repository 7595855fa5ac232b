package transfer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// PathState says whether a path is in use.
type PathState uint8

// The states of a path.
const (
	PathIdle PathState = iota // It has no connection, and no known fault.
	PathUp                    // It has a connection.
	PathDown                  // It failed when it was last tried. It is tried again while there is work.
)

func (s PathState) String() string {
	if names := []string{"idle", "up", "down"}; int(s) < len(names) {
		return names[s]
	}
	return fmt.Sprintf("PathState(%d)", uint8(s))
}

// PathStats describes the way from one of an engine's NICs to one of an owner's.
type PathStats struct {
	Device string
	Port   int
	Peer   verbs.GID // Peer is the address of the owner's NIC.

	State PathState
	Err   error // Err says why the path is down.

	Bytes   int64 // Bytes counts what was read and written.
	Ops     int64 // Ops counts the READs and WRITEs that succeeded, after joining and splitting.
	Retries int64 // Retries counts those that were in flight when a connection closed.
	// Latency is the time from the post of a recent request to its completion, by the NIC's clock. It
	// includes the wait behind earlier requests. It is 0 on a device without a wall clock.
	Latency time.Duration
}

// Stats describes each path to the owners whose tickets this engine has opened, with those of one owner
// together. An owner is forgotten with its last connection, or a minute later if it has an open Remote,
// and its counts then start again. What peers do with this engine's own grants takes none of its CPU,
// and is not counted.
func (e *Engine) Stats() (stats []PathStats) {
	e.lock()
	defer e.unlock()
	byOrigin := func(a, b *peer) int { return cmp.Or(cmp.Compare(a.owner, b.owner), cmp.Compare(a.nics, b.nics)) }
	for _, p := range slices.SortedFunc(maps.Values(e.peers), byOrigin) {
		for i := range p.paths {
			if pa := &p.paths[i]; pa.isPossible() {
				stats = append(stats, pa.stats())
			}
		}
	}
	return stats
}

func (pa *path) stats() PathStats {
	r := pa.route()
	s := PathStats{
		Device: r.nic.name, Port: r.nic.port, Peer: r.to.gid, Err: pa.fault(),
		Bytes: pa.bytes, Ops: pa.ops, Retries: pa.retries, Latency: pa.latency,
	}
	if s.Err != nil {
		s.State = PathDown
	} else if pa.conn != nil && pa.conn.qp != nil {
		s.State = PathUp
	}
	return s
}

// fault returns why the path does not work, or nil.
func (pa *path) fault() error {
	switch n := pa.route().nic; {
	case n.device == nil:
		return verbs.ErrDeviceGone
	case !n.device.up:
		return errLinkDown
	}
	return pa.err
}
