package wire

import (
	"bytes"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/verbs"
)

// pair returns a link, and a plain socket for it to send to. That has no GRO, so
// it sees packets as a network would carry them.
func pair(t *testing.T) (*link, *net.UDPConn, roce.Route) {
	t.Helper()
	addr := testenv.LoopbackAddr(t)
	l, err := Open(Config{Addr: addr})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	peer, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr.Next(), roce.Port)))
	if err == nil {
		err = peer.SetDeadline(time.Now().Add(time.Minute))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { peer.Close() })
	return l.(*link), peer, roce.Route{Src: verbs.GIDFromAddr(addr), Dst: verbs.GIDFromAddr(addr.Next()), Global: true}
}

func next(t *testing.T, peer *net.UDPConn, route roce.Route) (p roce.Packet, id uint16) {
	t.Helper()
	b := make([]byte, 1<<16)
	n, from, err := peer.ReadFromUDPAddrPort(b)
	if err != nil {
		t.Fatal(err)
	}
	route.SrcPort = from.Port()
	id, ok := new(roce.Sealer).Check(&route, b[:n])
	p.Route = route
	if !ok || p.Parse(b[:n]) != nil {
		t.Fatalf("a datagram of %d bytes is damaged", n)
	}
	return p, id
}

func TestBurstsArriveWithAndWithoutGSO(t *testing.T) {
	for name, c := range map[string]struct {
		refuse bool
		ids    []uint16
	}{"segmented": {false, []uint16{0, 1, 2, 3}}, "refused": {true, []uint16{0, 0, 0, 0}}} {
		t.Run(name, func(t *testing.T) {
			l, peer, route := pair(t)
			if c.refuse { // Linux cannot segment without checksums
				if err := setOptions(l.fd, option{unix.SOL_SOCKET, unix.SO_NO_CHECK, 1}); err != nil {
					t.Fatal(err)
				}
			}
			payload := bytes.Repeat([]byte("0123456"), 500)
			l.Send(&fabric.Frame{Packet: &roce.Packet{Route: route, Kind: roce.Send, First: true, Last: true, Payload: payload, MTU: 1024}})
			l.Flush()
			if lost := l.Lost(); lost != 0 || l.gso.Load() == c.refuse {
				t.Fatalf("%d packets lost, and GSO is %v", lost, l.gso.Load())
			}
			var got []byte
			for _, want := range c.ids {
				p, id := next(t, peer, route)
				got = append(got, p.Payload...)
				if id != want {
					t.Errorf("packet %d is sealed for ID %d, want %d", p.PSN, id, want)
				}
			}
			if !bytes.Equal(got, payload) {
				t.Error("the payload differs")
			}
		})
	}
}

func TestFirstPacketsShareAGroupAndOvertakeNoneOfTheirQP(t *testing.T) {
	l, peer, route := pair(t)
	const mtu, packets = 256, 3
	payload := bytes.Repeat([]byte{7}, packets*mtu)
	qps := []uint32{1, 2, 1, 3, 4, 2, 5, 6, 7, 8, 9, 10}
	sent := map[uint32]uint32{}
	for _, qp := range qps {
		l.Send(&fabric.Frame{Packet: &roce.Packet{
			Route: route, Kind: roce.Write, First: true, Last: true, DestQP: qp, PSN: sent[qp], Payload: payload, MTU: mtu,
		}})
		sent[qp] += packets
	}
	l.Flush()
	received := map[uint32]uint32{}
	for i := range packets * len(qps) {
		p, id := next(t, peer, route)
		if p.PSN != received[p.DestQP] || !bytes.Equal(p.Payload, payload[:mtu]) {
			t.Fatalf("QP %d got PSN %d with %d bytes, want PSN %d", p.DestQP, p.PSN, len(p.Payload), received[p.DestQP])
		}
		if i < mostHeads && (!p.First || int(id) != i) {
			t.Fatalf("packet %d has ID %d, and First is %v", i, id, p.First)
		}
		received[p.DestQP]++
	}
}

// Nothing makes a UC sender keep up with the socket.
func TestOnlyAReliableSenderThatReadsKeepsTheWatcherAway(t *testing.T) {
	for _, c := range []struct {
		service      verbs.QPType
		reads, woken bool
	}{{verbs.RC, true, false}, {verbs.RC, false, true}, {verbs.UC, true, true}} {
		synctest.Test(t, func(t *testing.T) {
			l, _, route := pair(t)
			burst := roce.Packet{Route: route, Service: c.service, Kind: roce.Send, Payload: make([]byte, 8192), MTU: 4096}
			for range 40 {
				time.Sleep(standByCheck / 10)
				l.Send(&fabric.Frame{Packet: &burst})
				l.Flush()
				if c.reads {
					l.Receive(true)
				}
			}
			woken := false
			select {
			case <-l.timer.C:
				woken = true
			default:
			}
			if woken != c.woken {
				t.Errorf("%+v: woken is %v", c, woken)
			}
		})
	}
}

// firstPort is above the ports that Linux hands out.
const firstPort = 61000

// sendLabelled sends a packet with the flow label of a port, and returns the port that it came from.
func sendLabelled(t *testing.T, l *link, peer *net.UDPConn, route roce.Route, service verbs.QPType, port uint16) uint16 {
	route.FlowLabel, _ = verbs.PortFlowLabel(port)
	route.SrcPort = port
	l.Send(&fabric.Frame{Packet: &roce.Packet{Route: route, Service: service, Kind: roce.Send, First: true, Last: true}})
	l.Flush()
	p, _ := next(t, peer, route)
	return p.SrcPort
}

// isFree reports whether no socket has a port of the link's address.
func isFree(l *link, port uint16) bool {
	fd, err := l.bind(int(port))
	return err == nil && unix.Close(fd) == nil
}

func TestFlowLabelPicksTheSourcePort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // Time stands still, so no socket becomes idle.
		l, peer, route := pair(t)
		for i := range uint16(maxFlows + 10) {
			if got := sendLabelled(t, l, peer, route, verbs.UD, firstPort+i); got != firstPort+i {
				t.Fatalf("a datagram left from port %d, want %d", got, firstPort+i)
			}
			if free := isFree(l, firstPort+i); free != (i >= maxFlows) {
				t.Fatalf("the port of flow %d is free: %v", i, free)
			}
		}
	})
}

func TestConnectionsKeepTheirSocketsUntilIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, peer, route := pair(t)
		const connections = 2 * maxConnectionFlows
		for range 3 {
			for i := range uint16(connections) {
				want := firstPort + i
				if i >= maxConnectionFlows {
					want = roce.Port
				}
				if got := sendLabelled(t, l, peer, route, verbs.RC, firstPort+i); got != want {
					t.Fatalf("connection %d left from port %d, want %d", i, got, want)
				}
			}
			time.Sleep(sweepPeriod)
			synctest.Wait()
			if isFree(l, firstPort) {
				t.Fatal("a socket in use was closed")
			}
		}
		time.Sleep(sweepPeriod)
		synctest.Wait()
		if !isFree(l, firstPort) || sendLabelled(t, l, peer, route, verbs.RC, firstPort+connections) == roce.Port {
			t.Error("idle sockets did not make room for a new connection")
		}
	})
}

func TestTakenPortFallsBackTo4791(t *testing.T) {
	l, peer, route := pair(t)
	defer unix.Close(must.Try(l.bind(firstPort))(t))
	if got := sendLabelled(t, l, peer, route, verbs.RC, firstPort); got != roce.Port {
		t.Errorf("the packet left from port %d", got)
	}
}

func TestBurstsAreReceivedWithAndWithoutGRO(t *testing.T) {
	const packets, mtu = 3*slots + 1, 1024
	payload := bytes.Repeat([]byte("0123456"), packets*mtu/7)
	for gro := range 2 {
		from, peer, route := pair(t)
		must.Succeed(t, peer.Close())
		to := must.Try(Open(Config{Addr: route.Dst.Addr()}))(t).(*link)
		t.Cleanup(to.Close)
		must.Succeed(t, setOptions(to.fd, option{unix.SOL_UDP, unix.UDP_GRO, gro}))
		route.TrafficClass = 0x68
		from.Send(&fabric.Frame{Packet: &roce.Packet{Route: route, Kind: roce.Send, First: true, Last: true, Payload: payload, MTU: mtu}})
		from.Flush()

		var got []byte
		batches := 0
		for deadline := time.Now().Add(time.Minute); len(got) < len(payload) && time.Now().Before(deadline); {
			frames := to.Receive(true)
			for _, f := range frames {
				if f.Packet == nil || int(f.Packet.PSN) != len(got)/mtu || f.Packet.TrafficClass != route.TrafficClass {
					t.Errorf("with GRO %d, after %d bytes came %+v", gro, len(got), f)
					break
				}
				got = append(got, f.Packet.Payload...)
			}
			if len(frames) > 0 {
				batches++
				to.Release()
			}
		}
		if !bytes.Equal(got, payload) || (batches == 1) != (gro == 1) {
			t.Errorf("with GRO %d, %d of %d bytes came in %d batches", gro, len(got), len(payload), batches)
		}
	}
}

// The kernel also answers EINVAL for a destination that it cannot reach from this
// address. A hop limit of zero stands in for that.
func TestRefusedDestinationKeepsGSOForOthers(t *testing.T) {
	l, _, route := pair(t)
	l.Send(&fabric.Frame{Packet: &roce.Packet{Route: route, Kind: roce.Send, First: true, Last: true, Payload: make([]byte, 4096), MTU: 1024}})
	l.filling.groups[0].route.HopLimit = 0
	l.Flush()
	if lost := l.Lost(); lost != 4 || !l.gso.Load() {
		t.Errorf("%d packets lost, and GSO is %v; want 4 and true", lost, l.gso.Load())
	}
}
