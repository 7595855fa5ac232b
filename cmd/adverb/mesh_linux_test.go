package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/mesh"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

// writeCertificates gives the files that deploy names one certificate, which signs itself.
func writeCertificates(t *testing.T, dir string, hosts []string) {
	key := must.Try(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	cert := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	for _, host := range hosts {
		cert.IPAddresses = append(cert.IPAddresses, net.ParseIP(host))
	}
	write := func(kind string, der []byte, names ...string) {
		for _, name := range names {
			writeFile(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
		}
	}
	write("CERTIFICATE", must.Try(x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key))(t), "ca.crt", "agent.crt", "client.crt")
	write("PRIVATE KEY", must.Try(x509.MarshalPKCS8PrivateKey(key))(t), "agent.key", "client.key")
}

// The agents are processes on the wire. They have the shipped files, with the passwords switched on.
func TestMeshWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	hosts := []string{testenv.LoopbackAddr(t).String(), testenv.LoopbackAddr(t).String()}
	writeCertificates(t, dir, hosts)
	writeFile(t, filepath.Join(dir, "password"), "secret\n")
	hash := must.Try(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))(t)
	enable := strings.NewReplacer("# basic_auth", "basic_auth", "#   ", "  ", "HASH", string(hash))
	file := func(name, text string) string {
		writeFile(t, filepath.Join(dir, name), text)
		return filepath.Join(dir, name)
	}
	web := file("web.yml", enable.Replace(readDeployed(t, "web.yml")))
	for _, host := range hosts {
		d := startDaemon(t, command(t, "adverb", "agent", "-d", "soft", "-W", "30", "--listen", host, "--http", host, "--web.config.file", web))
		mustContain(t, d.first, "serving https://"+host)
	}
	args := append([]string{"mesh", "-W", "30", "--slow", "30"}, hosts...)
	with := func(config string) []string { return append(args, "--http.config.file", file("client.yml", config)) }

	client := enable.Replace(readDeployed(t, "client.yml"))
	if s := resultOf[mesh.Summary](t, command(t, "adverb", append(with(client), "--json")...), exitOK); s.Pairs != 2 || s.UsualRTT == 0 {
		t.Errorf("got %+v", s)
	}
	mustFail(t, command(t, "adverb", args...), exitFailure, "2 findings", "HTTP request to an HTTPS server")
	mustFail(t, command(t, "adverb", with(readDeployed(t, "client.yml"))...), exitFailure, "wants a password")
	withoutCertificate := strings.NewReplacer("cert_file", "#", "key_file", "#").Replace(client)
	mustFail(t, command(t, "adverb", with(withoutCertificate)...), exitFailure, "0 pairs", "no answer from")
	mustFail(t, command(t, "adverb", with("tls: yes")...), exitFailure, "--http.config.file", "field tls not found")
	mustFail(t, command(t, "adverb", "agent", "--web.config.file", file("bad.yml", "tls_server_config: {cert_file: agent.crt}")),
		exitFailure, "--web.config.file", "key_file")
}

func TestMeshWatchesUntilASignal(t *testing.T) {
	t.Parallel()
	args := []string{"mesh", "--watch", "-i", "0.05", "--json", "-W", "30", "--slow", "30"}
	var last *daemon
	for range 3 {
		host := testenv.LoopbackAddr(t).String()
		last = startDaemon(t, command(t, "adverb", "agent", "-d", "soft", "--listen", host, "--http", host))
		args = append(args, host)
	}
	watch := startDaemon(t, command(t, "adverb", args...))
	await := func(text string) {
		for !strings.Contains(must.Try(watch.lines.ReadString('\n'))(t), text) {
			continue
		}
	}
	await(`"findings":0`)
	must.Try(last.stop())(t)
	await(`"kind":"down","message":"no answer from ` + args[len(args)-1])
	_, _ = watch.stop() // The status is checked below.
	if watch.cmd.ProcessState.ExitCode() != exitFailure {
		t.Errorf("it ended with %v", watch.cmd.ProcessState)
	}
}

func TestMatrixIsColouredOnATerminal(t *testing.T) {
	screen, tty := openTerminal(t)
	cmd := withEnv(command(t, "adverb", "mesh", "--demo"), "TERM=xterm", "NO_COLOR=")
	cmd.Stdout = tty
	must.Succeed(t, cmd.Start())
	must.Succeed(t, tty.Close())
	text, _ := io.ReadAll(screen) // It ends with EIO.
	_ = cmd.Wait()                // The demo has a fault, which the exit status reports.
	matrix, _, _ := strings.Cut(string(text), "finding")
	mustContain(t, matrix, "\x1b[32m", "\x1b[33m")
}

func TestTerminalIsRedrawnInColour(t *testing.T) {
	show := func(rows uint16, env string) string {
		screen, tty := openTerminal(t)
		must.Succeed(t, unix.IoctlSetWinsize(int(tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: 80}))
		cmd := withEnv(command(t, "adverb", "top", "-c", "2", "-i", "0.01"), "CARD=-down", "TERM=xterm", env)
		cmd.Stdout = tty
		must.Succeed(t, cmd.Run())
		must.Succeed(t, tty.Close())
		text, _ := io.ReadAll(screen) // It ends with EIO.
		if n := strings.Count(string(text), "\x1b[H\x1b[J"); n != 2 {
			t.Errorf("it was drawn %d times: %q", n, text)
		}
		return string(text)
	}
	mustContain(t, show(24, "NO_COLOR="), "card0/1 \x1b[1;31mdown")
	mustContain(t, show(24, "NO_COLOR=1"), "card0/1 down")
	mustContain(t, show(2, "NO_COLOR=1"), "errs/s\r\n(1 not shown)")
}
