package fabric

import (
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

func TestPathClearedWithFramesUnderWayBecomesDirect(t *testing.T) {
	f, gid := New(), verbs.GID{1}
	from, to := newStation(t, f, PortConfig{}), newStation(t, f, PortConfig{GIDs: []verbs.GID{gid}})
	from.SetPath(to.Port, Path{Latency: time.Second})
	from.Send(packetTo(gid, 1))
	from.SetPath(to.Port, Path{})
	from.Send(packetTo(gid, 2))
	from.Release(from.now)
	if len(to.frames) != 2 || to.frames[0].Packet.Payload[0] != 1 {
		t.Fatalf("%d frames arrived, or not in order", len(to.frames))
	}
	if from.find(&packetTo(gid).Packet.Route).direct != to.Port {
		t.Error("the pair still has a link between it")
	}
}

func TestPathsToClosedPortsAreForgotten(t *testing.T) {
	f := New()
	hub, lasting := newStation(t, f, PortConfig{}), newStation(t, f, PortConfig{})
	hub.SetPath(lasting.Port, Path{Down: true})
	for range 100 {
		s := newStation(t, f, PortConfig{})
		hub.SetPath(s.Port, Path{Down: true})
		s.Close()
	}
	if len(hub.paths) > 2 || hub.paths[lasting.Port] == nil {
		t.Errorf("%d paths remain, of which the lasting one is %v", len(hub.paths), hub.paths[lasting.Port])
	}
}

// An acknowledgement does not ask for room.
func TestAcknowledgementsAreLostAtTwice256MiBUnderWay(t *testing.T) {
	f, gid := New(), verbs.GID{1}
	from, to := newStation(t, f, PortConfig{Latency: time.Second}), newStation(t, f, PortConfig{GIDs: []verbs.GID{gid}})
	ack := packetTo(gid)
	others := 2*256<<20 - ack.Footprint() - 1 // This stands for earlier frames, without their memory.
	from.uplink.bytes += others
	for i, want := range []uint64{0, 0, 1} {
		from.Send(ack)
		if from.Counters.Lost != want {
			t.Fatalf("%d of %d are lost, want %d", from.Counters.Lost, i+1, want)
		}
	}
	from.Release(from.now + time.Second)
	from.uplink.bytes = 2 * 256 << 20
	from.Send(ack)
	if len(to.frames) != 2 || from.Counters.Lost != 2 {
		t.Errorf("%d arrived, and %d are lost", len(to.frames), from.Counters.Lost)
	}
}
