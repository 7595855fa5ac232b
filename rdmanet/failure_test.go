package rdmanet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

func wantAbout(t *testing.T, got, want time.Duration) {
	t.Helper()
	if got < want*3/4 || got > want*3/2 {
		t.Errorf("it took %v, want about %v", got, want)
	}
}

const victimVariable = "RDMANET_TEST_VICTIM"

// A victimPlan has a second process dial, and write until it is killed.
type victimPlan struct {
	Device  string
	Wire    netip.Addr // of a software NIC to make instead
	Address string
}

func victimData() []byte { return noise(7, 1<<20) }

func playVictim(text string) {
	var plan victimPlan
	if err := json.Unmarshal([]byte(text), &plan); err != nil {
		log.Fatal(err)
	}
	go func() { // so that it cannot outlive the test
		_, err := io.Copy(io.Discard, os.Stdin)
		log.Fatal("the test has gone: ", err)
	}()
	if plan.Wire.IsValid() {
		nic, err := softnic.New(softnic.Config{Wire: true, Addr: plan.Wire})
		if err != nil {
			log.Fatal(err)
		}
		plan.Device = nic.Name()
	}
	c, err := (&Dialer{Device: plan.Device, PeerTimeout: patient}).Dial("rdma", plan.Address)
	for data := victimData(); err == nil; {
		_, err = c.Write(data)
	}
	log.Fatal(err)
}

func testKilledPeer(t *testing.T, n *network, plan victimPlan) {
	l := n.listen(t)
	plan.Address = l.Addr().String()
	cmd := exec.CommandContext(t.Context(), get(os.Executable())(t))
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s", victimVariable, get(json.Marshal(plan))(t))), os.Stderr
	get(cmd.StdinPipe())(t)
	check(t, cmd.Start())
	gone := start(func() error {
		defer l.Close()
		return cmd.Wait()
	})
	c := get(l.Accept())(t)
	defer c.Close()

	want := victimData()
	got := make([]byte, len(want)/4)
	get(io.ReadFull(c, got))(t)
	check(t, cmd.Process.Kill())
	_ = gone() // it says that it was killed
	rest, err := io.ReadAll(c)
	if plan.Wire.IsValid() { // its NIC died with it
		wantError(t, err, syscall.ETIMEDOUT)
	} else {
		wantError(t, err, syscall.ECONNRESET)
	}
	got = append(got, rest...)
	wantBytes(t, got, want[:len(got)])
}

func TestKilledProcessIsNoEOF(t *testing.T) {
	t.Parallel()
	cfg := wireConfig(t)
	nic := newNIC(t, cfg)
	n := newNetwork("", nic.Name(), cfg.Addr.String())
	n.listener.KeepAlive, n.listener.PeerTimeout = 100*time.Millisecond, 0
	testKilledPeer(t, n, victimPlan{Wire: cfg.Addr.Next()})
}

func TestFailureMidTransferIsNoEOF(t *testing.T) {
	for name, tc := range map[string]struct {
		strike         func(n *network, writer *Conn) error
		writer, reader error
	}{
		"Unplugged": {func(n *network, _ *Conn) error { return n.clientNIC.Close() }, verbs.ErrDeviceGone, syscall.ECONNRESET},
		"QPFails":   {func(n *network, c *Conn) error { return n.clientNIC.FailQP(c.link.qp.Num(), verbs.StatusLocalQPOp) }, verbs.StatusLocalQPOp, syscall.ECONNRESET},
		"LinkDown": {func(n *network, _ *Conn) error {
			n.clientNIC.SetLink(false)
			return nil
		}, syscall.ETIMEDOUT, syscall.ETIMEDOUT},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := softNetwork(t, softnic.Config{}).withDefaults()
				client, server := n.pair(t)
				data := victimData()
				wait := start(func() error { return second(client.Write(data)) })
				synctest.Wait()
				check(t, tc.strike(n, client))
				wantError(t, wait(), tc.writer)
				got, err := io.ReadAll(server)
				wantError(t, err, tc.reader)
				wantBytes(t, got, data[:defaultBufferSize]) // all that had arrived
			})
		})
	}
}

func TestIdleConnectionNoticesADeadPeer(t *testing.T) {
	for _, keepAlive := range []time.Duration{0, time.Second, time.Minute, -1} {
		synctest.Test(t, func(t *testing.T) {
			n := softNetwork(t, softnic.Config{}).withDefaults()
			n.dialer.KeepAlive, n.listener.KeepAlive = keepAlive, -1
			client, _ := n.pair(t)
			n.serverNIC.SetLink(false)
			began := time.Now()
			check(t, client.SetReadDeadline(began.Add(time.Hour)))
			_, err := client.Read(make([]byte, 1))
			if keepAlive < 0 {
				wantError(t, err, os.ErrDeadlineExceeded)
				return
			}
			wantError(t, err, syscall.ETIMEDOUT)
			wantAbout(t, time.Since(began), cmp.Or(keepAlive, defaultKeepAlive)+defaultPeerTimeout)
		})
	}
}

func TestShortOutageIsSurvived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{}).withDefaults()
		client, server := n.pair(t)
		n.serverNIC.SetLink(false)
		time.AfterFunc(defaultPeerTimeout/2, func() { n.serverNIC.SetLink(true) })
		check(t, exchange(client, server, noise(8, 1000)))
	})
}

// The NIC has at most 256 KiB under way, so this link carries 1.3 MB/s.
func TestSlowLinkIsNoDeadPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{Latency: 100 * time.Millisecond, MTU: 256}).withDefaults()
		n.dialer.BufferSize, n.listener.BufferSize = 16<<20, 16<<20
		client, server := n.pair(t)
		data := noise(10, 8<<20)
		wait := start(func() error { return cmp.Or(second(client.Write(data)), client.Close()) })
		wantBytes(t, get(io.ReadAll(server))(t), data)
		check(t, wait())
	})
}

func TestCloseSaysWhatItCouldNotDeliver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{}).withDefaults()
		client, server := n.pair(t)
		n.serverNIC.SetLink(false)
		get(client.Write([]byte("last words")))(t)
		began := time.Now()
		wantError(t, client.Close(), syscall.ETIMEDOUT)
		wantAbout(t, time.Since(began), defaultPeerTimeout)
		check(t, server.Close()) // it wrote nothing
	})
}

// The handshake and the close meet loss too.
func TestWholeLivesUnderLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{Latency: 50 * time.Microsecond}).withDefaults()
		n.setFaults(softnic.Faults{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05, Seed: 2})
		l := n.listen(t)
		for i := range 200 {
			data := noise(i, 50*i)
			wait := start(func() error {
				c, err := n.dialer.Dial("rdma", l.Addr().String())
				if err != nil {
					return err
				}
				return cmp.Or(second(c.Write(data)), c.Close())
			})
			c := get(l.Accept())(t)
			wantBytes(t, get(io.ReadAll(c))(t), data)
			check(t, cmp.Or(c.Close(), wait()))
		}
	})
}

func TestReplacedDeviceIsOpenedAgain(t *testing.T) {
	cfg := softnic.Config{Name: "rdmanet_replaced", Fabric: softnic.NewFabric()}
	old := newNIC(t, cfg)
	stale := get(acquire(cfg.Name))(t)
	defer func() { _ = stale.release(false) }()
	check(t, old.Close())
	nic := newNIC(t, cfg)
	client, server := newNetwork(cfg.Name, cfg.Name, nic.Addr().String()).pair(t)
	check(t, exchange(client, server, []byte("hello")))
}
