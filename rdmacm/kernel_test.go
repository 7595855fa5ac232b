package rdmacm_test

import (
	"errors"
	"fmt"
	"net"
	"os"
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
			if name != "rxe6" {
				t.Run(name+"/rping", func(t *testing.T) { meet(t, n, 7000, rpingMeetings()) })
				t.Run(name+"/Many", func(t *testing.T) { testMany(t, n, 100, 1) })
			}
		}
		t.Run("PortsThatTCPHolds", testPortsThatTCPHolds)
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

// It narrows the guest's range of local ports to eight, and gives TCP three of them.
func testPortsThatTCPHolds(t *testing.T) {
	const setting, first = "/proc/sys/net/ipv4/ip_local_port_range", 20000
	before := get(os.ReadFile(setting))(t)
	check(t, os.WriteFile(setting, fmt.Append(nil, first, first+7), 0))
	defer func() { check(t, os.WriteFile(setting, before, 0)) }()
	for i := range 3 {
		defer get(net.Listen("tcp", fmt.Sprint(testenv.SIWIPv4, ":", first+2*i)))(t).Close()
	}
	ctx, n := patience(t), kernelNetwork(testenv.SIW, testenv.SIWIPv4)
	for port := 7100; port < 7110; port++ {
		l := get(rdmacm.Listen(ctx, fmt.Sprint(n.ip, ":", port), &n.server))(t)
		accepted := start(func() (*rdmacm.Conn, error) {
			req, err := l.Next(ctx)
			if err != nil {
				return nil, err
			}
			return req.Accept(ctx, nil, nil)
		})
		client, server := get(n.dial(ctx, l)())(t), get(accepted())(t)
		if client.LocalAddr() != server.RemoteAddr() {
			t.Errorf("the client is at %v, and the server sees %v", client.LocalAddr(), server.RemoteAddr())
		}
		check(t, errors.Join(server.Close(), client.Close(), l.Close()))
	}
}
