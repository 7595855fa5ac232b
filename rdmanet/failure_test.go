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

	"github.com/adverb-rdma/adverb/internal/testutil/must"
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
	cmd := exec.CommandContext(t.Context(), must.Try(os.Executable())(t))
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s", victimVariable, must.Try(json.Marshal(plan))(t)))
	cmd.Stderr = os.Stderr
	must.Try(cmd.StdinPipe())(t)
	must.Succeed(t, cmd.Start())
	gone := start(func() error {
		defer l.Close()
		return cmd.Wait()
	})
	c := must.Try(l.Accept())(t)
	defer c.Close()

	want := victimData()
	got := make([]byte, len(want)/4)
	must.Try(io.ReadFull(c, got))(t)
	must.Succeed(t, cmd.Process.Kill())
	_ = gone() // It says that the process was killed.
	rest, err := io.ReadAll(c)
	if plan.Wire.IsValid() { // The victim's NIC died with it.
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
	n.listener.KeepAlive = 100 * time.Millisecond
	n.listener.PeerTimeout = defaultPeerTimeout
	testKilledPeer(t, n, victimPlan{Wire: cfg.Addr.Next()})
}

func TestFailureMidTransferIsNoEOF(t *testing.T) {
	for name, tc := range map[string]struct {
		fail           func(n *network, writer *Conn) error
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
				wait := start(func() error { return must.Err(client.Write(data)) })
				synctest.Wait()
				must.Succeed(t, tc.fail(n, client))
				wantError(t, wait(), tc.writer)
				got, err := io.ReadAll(server)
				wantError(t, err, tc.reader)
				wantBytes(t, got, data[:baseRing]) // all that had arrived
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
			must.Succeed(t, client.SetReadDeadline(began.Add(time.Hour)))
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

func TestClosingADeadConnectionSetsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{}).withDefaults()
		client, _ := n.pair(t)
		time.Sleep(10 * time.Second) // The watchdog suspends its ticks.
		must.Succeed(t, n.clientNIC.Close())
		synctest.Wait()
		_ = client.Close() // It may report that the device has gone.
		if client.watchdog.timer.Stop() {
			t.Error("the timer keeps the connection from the collector")
		}
	})
}

// restart replaces a NIC by a new one with its address, and lets no peer hear of it.
func restart(t *testing.T, nic *softnic.NIC, cfg softnic.Config) *softnic.NIC {
	cfg.Addr = nic.Addr()
	nic.SetLink(false)
	must.Succeed(t, nic.Close())
	return newNIC(t, cfg)
}

func TestRestartedServerResetsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 2 * time.Millisecond
		cfg := softnic.Config{Fabric: softnic.NewFabric(), Latency: roundTrip / 2}
		server := newNIC(t, cfg)
		n := newNetwork(newNIC(t, softnic.Config{Fabric: cfg.Fabric}).Name(), server.Name(), server.Addr().String())
		client, _ := n.pair(t)
		time.Sleep(time.Second)
		n.listener.Device = restart(t, server, cfg).Name()
		wantWithin(t, 4*roundTrip, func() { // The NIC first waits for an acknowledgement.
			must.Try(client.Write([]byte("anyone?")))(t)
			wantError(t, must.Err(client.Read(make([]byte, 1))), syscall.ECONNRESET)
		})
		a, b := n.pair(t)
		must.Succeed(t, exchange(a, b, []byte("hello")))
	})
}

func TestShortOutageIsSurvived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{}).withDefaults()
		client, server := n.pair(t)
		n.serverNIC.SetLink(false)
		time.AfterFunc(defaultPeerTimeout/2, func() { n.serverNIC.SetLink(true) })
		must.Succeed(t, exchange(client, server, noise(8, 1000)))
	})
}

// The NIC has at most 256 KiB under way, so this link carries 1.3 MB/s.
func TestSlowLinkIsNoDeadPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{Latency: 100 * time.Millisecond, MTU: 256}).withDefaults()
		n.dialer.BufferSize, n.listener.BufferSize = 16<<20, 16<<20
		client, server := n.pair(t)
		data := noise(10, 8<<20)
		wait := start(func() error { return cmp.Or(must.Err(client.Write(data)), client.Close()) })
		wantBytes(t, must.Try(io.ReadAll(server))(t), data)
		must.Succeed(t, wait())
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
				return cmp.Or(must.Err(c.Write(data)), c.Close())
			})
			c := must.Try(l.Accept())(t)
			wantBytes(t, must.Try(io.ReadAll(c))(t), data)
			must.Succeed(t, cmp.Or(c.Close(), wait()))
		}
	})
}

func TestReplacedDeviceIsOpenedAgain(t *testing.T) {
	cfg := softnic.Config{Name: "rdmanet_replaced", Fabric: softnic.NewFabric()}
	old := newNIC(t, cfg)
	_, release, err := openDevices.NewPD(cfg.Name) // as a connection that is still open would
	must.Succeed(t, err)
	defer func() { _ = release() }()
	must.Succeed(t, old.Close())
	nic := newNIC(t, cfg)
	client, server := newNetwork(cfg.Name, cfg.Name, nic.Addr().String()).pair(t)
	must.Succeed(t, exchange(client, server, []byte("hello")))
}
