package rdmanet

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
)

func TestShortKeepAliveDoesNotHastenTheHandshakesProbe(t *testing.T) {
	c := &Conn{link: &link{iwarp: true}, flow: flow{dialled: true, awaitsGreeting: true}}
	c.watchdog.settings = settings{keepAlive: 2 * time.Millisecond, peerTimeout: defaultPeerTimeout}
	for silent, want := range map[time.Duration]bool{10 * time.Millisecond: false, time.Second: true} {
		c.watchdog.silent = silent
		if got := c.needsProbe(); got != want {
			t.Errorf("after %v without a greeting, needsProbe gives %v", silent, got)
		}
	}
}

func TestIdleConnectionSleepsFromOneProbeToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := softNetwork(t, softnic.Config{}).withDefaults().pair(t)
		look := func() (requests uint32, suspended bool) {
			client.mu.Lock()
			defer client.mu.Unlock()
			return client.queue.tail, client.watchdog.suspended
		}
		time.Sleep(time.Minute) // The rings shrink meanwhile.
		before, _ := look()
		for range 100 * defaultKeepAlive / time.Second {
			time.Sleep(time.Second)
			synctest.Wait()
			if _, suspended := look(); !suspended {
				t.Fatal("the watchdog ticks between two probes")
			}
		}
		if after, _ := look(); after-before < 100 || after-before > 101 {
			t.Errorf("it sent %d probes in 100 times KeepAlive", after-before)
		}
	})
}

func TestWatchdogDozesUntilSomethingIsDue(t *testing.T) {
	for name, act := range map[string]func(*testing.T, *Conn){
		"Close": func(t *testing.T, c *Conn) {
			must.Succeed(t, c.Close()) // It had nothing to deliver.
			<-c.done
		},
		"Write": func(t *testing.T, c *Conn) {
			must.Succeed(t, must.Err(c.Write([]byte{1})))
			wantError(t, must.Err(c.Read(make([]byte, 1))), syscall.ETIMEDOUT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := softNetwork(t, softnic.Config{}).withDefaults()
				n.dialer.KeepAlive, n.listener.KeepAlive = -1, -1
				client, _ := n.pair(t)
				time.Sleep(time.Minute)
				client.mu.Lock()
				ticked := client.watchdog.silent
				// The watchdog must be what ends the wait, and not the NIC's retries.
				client.watchdog.peerTimeout /= 10
				client.watchdog.period /= 10
				client.mu.Unlock()
				if ticked > defaultPeerTimeout {
					t.Errorf("it ticked for %v of an idle minute", ticked)
				}

				n.serverNIC.SetLink(false)
				began := time.Now()
				act(t, client)
				wantAbout(t, time.Since(began), defaultPeerTimeout/10)
			})
		})
	}
}
