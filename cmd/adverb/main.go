// Command adverb measures and inspects RDMA devices. Where there is no card it
// runs on embedded software NICs. See docs/commands.md.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	exitOK      = 0
	exitFailure = 1 // or loss
	exitUsage   = 2
)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// app is what every subcommand shares. Results go to stdout, as text or JSON;
// notes, warnings and errors go to stderr, as text.
type app struct {
	args           []string // as they were given
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "adverb",
		Short: "Measure and inspect RDMA devices, with a card or without",
		Long: `Measure and inspect RDMA devices, with a card or without.

The exit status is 0 on success, 1 for a failure or loss, and 2 for wrong usage.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results as JSON")
	root.AddCommand(
		a.agentCommand(),
		a.benchCommand(),
		a.clockCommand(),
		a.devicesCommand(),
		a.doctorCommand(),
		a.pingCommand(),
		a.runCommand(),
		a.selftestCommand(),
		a.versionCommand(),
	)
	a.addVersionFlag(root)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics makes cobra's own commands fail on a word that they do
// not know. By themselves they print help and succeed.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, c := range root.Commands() {
		switch c.Name() {
		case "help":
			c.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			c.Args = cobra.ArbitraryArgs
			c.RunE = func(*cobra.Command, []string) error {
				return usagef("name a shell: bash, zsh, fish or powershell")
			}
		}
	}
}

// run executes a command line and returns its exit status.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	out := &stickyWriter{w: stdout}
	a := &app{args: args, stdin: stdin, stdout: out, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(cleanArgs(args))
	parsed := false // cobra's complaints about flags and arguments come before this
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	cmd, err := root.ExecuteC()
	if out.err != nil {
		fmt.Fprintf(stderr, "adverb: %v\n", out.err)
		return exitFailure
	}
	if err == nil {
		return exitOK
	}
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	if _, ok := errors.AsType[usageError](err); ok || !parsed {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailure
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitError ends the command with a status, when its output has said why.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// stickyWriter keeps the first error and writes nothing after it, so that a full
// disk fails the command without a check at every print.
type stickyWriter struct {
	w   io.Writer
	err error
}

func (s *stickyWriter) Write(b []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.w.Write(b)
	}
	return n, s.err
}

// printJSON writes v as one line.
func (a *app) printJSON(v any) error { return json.NewEncoder(a.stdout).Encode(v) }

func (a *app) notef(format string, args ...any) {
	fmt.Fprintf(a.stderr, "note: "+format+"\n", args...)
}

func (a *app) warnf(format string, args ...any) {
	fmt.Fprintf(a.stderr, "warning: "+format+"\n", args...)
}
