package guest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

// endpoint is an RDMA device of a guest, and the address that it uses.
type endpoint struct {
	*guest
	device, addr string
	prefix       string // It starts each command line that uses the device.
}

func mlx5(g *guest) endpoint { return endpoint{guest: g, device: testenv.MLX5, addr: g.ipv4} }

// rxeBesideCard is the rxe of a guest that has both a card and a link.
func rxeBesideCard(g *guest) endpoint {
	return endpoint{guest: g, device: testenv.RXE, addr: g.otherIPv4()}
}

// otherIPv4 is the address that eth1 has at boot.
func (g *guest) otherIPv4() string { return strings.Replace(g.ipv4, "192.0.2.", "198.51.100.", 1) }

// at returns the endpoint with another of its addresses.
func (e endpoint) at(addr string) endpoint {
	e.addr = addr
	return e
}

// gid is a script's word for the index of the endpoint's RoCEv2 GID.
func (e endpoint) gid() string {
	return fmt.Sprintf(`$(%sibv_devinfo -v -d %s | sed -nE 's/.*GID\[ *([0-9]+)\]:\s+(::ffff:)?%s, RoCE v2/\1/p')`,
		e.prefix, e.device, e.addr)
}

// exchange runs a server until it passes a check, then its client, and returns what both printed.
// A rerun of the check costs a process, so it rests between two.
func exchange(tb testing.TB, server, client endpoint, serve, listening, connect string) (output string, err error) {
	tb.Helper()
	s := server.start(tb, fmt.Sprintf("%s & until %s; do kill -0 $!; sleep 0.05; done; echo listening; wait $!", server.prefix+serve, listening))
	s.await(tb, "listening\n")
	output, err = client.try(tb, client.prefix+connect)
	if err != nil {
		s.kill()
	}
	served, serverErr := s.result()
	if err == nil {
		err = serverErr
	}
	return served + output, err
}

// listensOnTCP checks for the port of the pingpongs and of perftest.
const listensOnTCP = "grep -qs ':4853 [0:]* 0A' /proc/net/tcp /proc/net/tcp6"

func succeeded(tb testing.TB, what, output string, err error, want string, times int) {
	tb.Helper()
	if got := len(regexp.MustCompile("(?m)"+want).FindAllString(output, -1)); err != nil || got != times {
		tb.Errorf("%s: %v, and %#q matches %d times, want %d:\n%s", what, err, want, got, times, output)
	}
}

// rping moves 20 messages by SEND, READ and WRITE, on a connection of rdma_cm, and compares them.
func rping(tb testing.TB, server, client endpoint) {
	tb.Helper()
	testenv.Program(tb, "rping", "rdmacm-utils")
	flags := " -V -C 20 -S 9000 -a " + server.addr
	output, err := exchange(tb, server, client,
		"rping -s"+flags, "rdma resource show cm_id | grep -c LISTEN >/dev/null", "rping -c -v"+flags+" | cut -c -40")
	succeeded(tb, "rping "+server.addr, output, err, `^ping data: rdma-ping-\d+:`, 20)
}

// pingpong runs a line such as "rc -e".
func pingpong(tb testing.TB, server, client endpoint, line string) {
	tb.Helper()
	kind, flags, _ := strings.Cut(line, " ")
	program := testenv.Program(tb, "ibv_"+kind+"_pingpong", "ibverbs-utils")
	// There are more rounds than receives, so that the ring wraps and is refilled.
	command := func(e endpoint) string {
		return fmt.Sprintf("%s -d %s -g %s -c -n 50 -r 20 %s ", program, e.device, e.gid(), flags)
	}
	output, err := exchange(tb, server, client, command(server), listensOnTCP, command(client)+server.addr)
	succeeded(tb, line, output, err, `^50 iters in|invalid data`, 2)
}

// perftest runs a line such as "ib_write_bw -n 100", and returns the figures of the client's report.
// The first two are the size and the iterations.
func perftest(tb testing.TB, server, client endpoint, line string) (figures []float64) {
	tb.Helper()
	testenv.Program(tb, strings.Fields(line)[0], "perftest")
	command := func(e endpoint) string { return fmt.Sprintf("%s -F -d %s -x %s ", line, e.device, e.gid()) }
	for attempt := 1; ; attempt++ {
		output, err := exchange(tb, server, client, command(server), listensOnTCP, command(client)+server.addr)
		// perftest gives up if it is preempted while it measures the CPU's clock.
		if strings.Contains(output, "Correlation coefficient") && attempt < 10 {
			continue
		}
		rows := strings.Split(output[max(strings.LastIndex(output, "#bytes"), 0):], "\n")
		if err != nil || len(rows) < 2 || len(strings.Fields(rows[1])) < 5 {
			tb.Fatalf("%s gave no report: %v\n%s", line, err, output)
		}
		for field := range strings.FieldsSeq(rows[1]) {
			figures = append(figures, must.Try(strconv.ParseFloat(field, 64))(tb))
		}
		return figures
	}
}

func checkPerftest(t *testing.T, server, client endpoint, line string, size, iterations float64) {
	t.Helper()
	if got := perftest(t, server, client, line); got[0] != size || got[1] != iterations || got[4] <= 0 {
		t.Errorf("%s reports %v, want %v iterations of %v bytes", line, got, iterations, size)
	}
}

// runEveryProgram runs each pingpong and each of perftest's programs, with a and b as the server in turn. UC and UD
// repeat nothing, so the link must lose nothing.
func runEveryProgram(t *testing.T, a, b endpoint) {
	t.Helper()
	for _, line := range []string{"rc -e", "uc -e", "ud -e", "srq -e -q 4"} {
		pingpong(t, a, b, line)
		a, b = b, a
	}
	// The ACK timeout is a second, for a slow guest. rxe offers more reads than a ConnectX can ask for.
	for _, c := range []struct {
		line string
		size float64
	}{
		{"ib_send_bw", 65536}, {"ib_send_lat", 2},
		{"ib_write_lat", 2}, {"ib_write_bw", 65536},
		{"ib_read_bw -o 16", 65536}, {"ib_read_lat -o 16", 2},
		{"ib_atomic_lat -o 16", 8}, {"ib_atomic_bw -o 16", 8},
	} {
		checkPerftest(t, a, b, c.line+" -u 18 -n 20", c.size, 20)
		a, b = b, a
	}
}

func TestStockProgramsRunBetweenTwoCards(t *testing.T) {
	first, second := sharedPair(t)
	a, b := mlx5(first), mlx5(second)
	rping(t, a, b)
	rping(t, b.at(b.ipv6), a)
	for _, line := range []string{"rc -t", "rc -e -N -s 16", "uc -e", "ud -e", "srq -e -q 4"} {
		pingpong(t, a, b, line)
	}
	checkPerftest(t, a, b, "ib_send_lat -n 50", 2, 50)
	checkPerftest(t, a, b, "ib_atomic_lat -n 50", 8, 50)
	checkPerftest(t, b, a, "ib_write_bw -n 256 -q 4 -l 8", 65536, 1024)
	checkPerftest(t, b, a, "ib_read_bw -n 256", 65536, 256)
}

func TestOtherTransportsRunBetweenTwoCards(t *testing.T) {
	first, second := sharedPair(t)
	a, b := mlx5(first), mlx5(second)
	for _, line := range []string{"ib_write_bw -c DC", "ib_read_bw -c DC", "ib_send_bw -c XRC", "ib_send_bw --odp", "ib_read_bw --odp"} {
		checkPerftest(t, a, b, line+" -u 18 -n 20", 65536, 20)
		a, b = b, a
	}
	// The receiver has joined once it says so. It ends when all ten datagrams have come.
	mckey := "stdbuf -oL " + testenv.Program(t, "mckey", "rdmacm-utils") + " -m 239.1.1.1 -b "
	receiver := a.start(t, mckey+a.addr)
	receiver.await(t, "receiving data transfers")
	b.run(t, mckey+b.addr+" -s")
	succeeded(t, "mckey", receiver.wait(t), nil, `^return status 0`, 1)
}

func TestStockProgramsRunOnOneCard(t *testing.T) {
	a := mlx5(shared(t))
	rping(t, a, a)
	pingpong(t, a, a, "rc -e")
}

// Each guest has a card, which is linked to the other guest's rxe. The first card loses frames, and the second none.
func TestCardTalksToRXE(t *testing.T) {
	dir := openTempDir(t)
	lossyLink, soundLink, capture := filepath.Join(dir, "lossy"), filepath.Join(dir, "sound"), filepath.Join(dir, "pcap")
	lossy := startCommand(t, "--link", lossyLink, "--pcap", capture, "--loss", "1%", "--latency", "100us", "--seed", "1")
	sound := startCommand(t, "--link", soundLink)
	guests := boot(t, guestConfig{card: lossy.card, link: soundLink}, guestConfig{card: sound.card, link: lossyLink, host: 3})
	first, second := guests[0], guests[1]
	// The links cross, so the second guest's interfaces trade their addresses.
	second.run(t, `
		ip address flush dev eth0 scope global
		ip address flush dev eth1 scope global
		ip address add `+second.ipv4+`/24 dev eth1
		ip address add `+second.ipv6+`/64 dev eth1 nodad
		ip address add `+second.otherIPv4()+`/24 dev eth0
		until grep -qs ffff:c633 /sys/class/infiniband/mlx5_0/ports/1/gids/?; do sleep 0.05; done`)

	t.Run("every program", func(t *testing.T) {
		card, rxe := mlx5(second).at(second.otherIPv4()), rxeBesideCard(first)
		runEveryProgram(t, card, rxe)
	})
	t.Run("a lossy link", func(t *testing.T) {
		recoverFromLoss(t, mlx5(first), rxeBesideCard(second).at(second.ipv4))
		judgeCapture(t, capture, lossy.mac)
	})
}

// recoverFromLoss has each side's recovery meet the other's. Only the card's frames are lost, and
// no program here depends on the last of those. A pingpong's server leaves before its last ACK has arrived,
// and rping's client before its DREQ has, so after such a loss their peers would wait for ever.
func recoverFromLoss(t *testing.T, card, rxe endpoint) {
	rping(t, card.at(card.ipv6), rxe)
	// rxe can stall if an ACK arrives while it repeats a message. With one in flight and a long timeout, none does.
	checkPerftest(t, card, rxe, "ib_send_bw -e -t 1 -u 18 -n 50", 65536, 50)
	checkPerftest(t, rxe, card, "ib_write_bw -n 50", 65536, 50)
}

// judgeCapture has tshark look for that recovery in the capture of the card with that MAC.
func judgeCapture(t *testing.T, capture, mac string) {
	tshark := testenv.Program(t, "tshark", "tshark")
	// A copy holds still while tshark reads it. Its last record may be cut short, which fails tshark.
	must.Succeed(t, os.WriteFile(capture+".copy", must.Try(os.ReadFile(capture))(t), 0o600))
	decoded, _ := exec.CommandContext(t.Context(), tshark, "-r", capture+".copy", "-T", "fields", "-E", "separator=,",
		"-e", "eth.src", "-e", "arp.opcode", "-e", "infiniband.bth.opcode", "-e", "infiniband.aeth.syndrome").Output()
	for what, row := range map[string]string{
		"ARP from rxe's guest":     `^02:00:00:00:00:03,[12],,$`,
		"ARP from the card":        `^` + mac + `,[12],,$`,
		"a WRITE from the card":    `^` + mac + `,,7,$`,
		"rxe's NAK of a lost part": `^02:00:00:00:00:03,,17,96$`,
	} {
		if !regexp.MustCompile("(?m)" + row).Match(decoded) {
			t.Errorf("the capture has no %s, in %d bytes of tshark's output", what, len(decoded))
		}
	}
}
