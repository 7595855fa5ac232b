package rdmacm_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testenv"
	"github.com/adverb-rdma/adverb/rdmacm"
)

func kernelNetwork(device, ip string) network {
	cfg := rdmacm.Config{Device: device, Timeout: time.Second} // the guest may stand still for long
	return network{client: cfg, server: cfg, ip: ip, iwarp: device == testenv.SIW}
}

func TestKernel(t *testing.T) {
	testenv.VM{}.Test(t, func(t *testing.T) {
		for name, n := range map[string]network{
			"rxe":  kernelNetwork(testenv.RXE, testenv.GuestIPv4),
			"rxe6": kernelNetwork(testenv.RXE, testenv.GuestIPv6),
			"siw":  kernelNetwork(testenv.SIW, testenv.SIWIPv4),
		} {
			for _, test := range suite {
				t.Run(name+"/"+test.name, func(t *testing.T) { test.run(t, n) })
			}
			t.Run(name+"/rping", func(t *testing.T) { meet(t, n, 7000, rpingMeetings()) })
			if name != "rxe6" {
				t.Run(name+"/Many", func(t *testing.T) { testMany(t, n, 100, 2) })
			}
		}
		t.Run("AddressOfNoDevice", func(t *testing.T) {
			_, err := rdmacm.Resolve(patience(t), "127.0.0.1:1", &rdmacm.Config{Device: testenv.RXE})
			if err == nil || !strings.Contains(err.Error(), "no RDMA device serves that address") {
				t.Errorf("got %v", err)
			}
		})
		t.Run("AddressOfAnotherDevice", func(t *testing.T) {
			_, err := rdmacm.Resolve(patience(t), testenv.SIWIPv4+":1", &rdmacm.Config{Device: testenv.RXE})
			wantError(t, err, syscall.EADDRNOTAVAIL)
		})
	}, nil)
}
