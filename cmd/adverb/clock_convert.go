package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/term"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/stamps"
	"github.com/adverb-rdma/adverb/verbs"
)

type conversion struct {
	Ticks    uint64 `json:"ticks,string"`
	Time     string `json:"time"`
	UnixNano int64  `json:"unix_ns,string"`
	RealTime bool   `json:"real_time,omitempty"`
}

func (a *app) convert(path string, args []string, hex bool) error {
	out := bufio.NewWriter(a.stdout)
	defer out.Flush() //nolint:errcheck // stdout keeps the error
	list, err := a.stampsToConvert(args, hex, out)
	if err != nil {
		return err
	}
	c, err := loadSnapshot(path)
	if err != nil {
		return err
	}
	var total, far int
	for ticks, err := range list {
		if err != nil {
			return fmt.Errorf("standard input: %w", err)
		}
		t, realTime := stamps.RealTime(c, ticks)
		if !realTime {
			if t = c.Time(ticks); t.Sub(c.Time(c.Cycles)).Abs() > c.MaxAge() {
				far++
			}
		}
		total++
		row := conversion{ticks, t.UTC().Format(nanoTime), t.UnixNano(), realTime}
		if a.json {
			err = json.NewEncoder(out).Encode(row)
		} else {
			_, err = fmt.Fprintf(out, "%d\t%s\t%d\n", row.Ticks, row.Time, row.UnixNano)
		}
		if err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if total == 0 {
		a.notef("standard input held no stamps")
	}
	if far > 0 {
		a.warnf("%d of %d stamps lie beyond the snapshot's safe age of %s, so they miss any step or slew in between",
			far, total, latency.Format(c.MaxAge()))
	}
	return nil
}

// stampsToConvert checks the arguments before any is converted. Without any it
// reads standard input, and flushes out whenever that has to wait.
func (a *app) stampsToConvert(args []string, hex bool, out *bufio.Writer) (iter.Seq2[uint64, error], error) {
	if len(args) == 0 || len(args) == 1 && args[0] == "-" {
		if f, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
			a.notef("reading stamps from the terminal, one a line; end with Ctrl-D")
		}
		return stamps.Read(flushingReader{a.stdin, out}, hex), nil
	}
	list := make([]uint64, len(args))
	for i, arg := range args {
		var err error
		if list[i], err = stamps.Parse(arg, hex); err != nil {
			if _, missing := os.Stat(arg); missing == nil {
				return nil, usagef("%q is a file: give a list of stamps on standard input, with < %s", arg, arg)
			}
			return nil, usageError{err}
		}
	}
	return func(yield func(uint64, error) bool) {
		for _, ticks := range list {
			if !yield(ticks, nil) {
				return
			}
		}
	}, nil
}

type flushingReader struct {
	r   io.Reader
	out *bufio.Writer
}

func (f flushingReader) Read(b []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.r.Read(b)
}

func loadSnapshot(path string) (verbs.Clock, error) {
	const hint = "'adverb clock save FILE' writes a snapshot"
	f, err := os.Open(path) //nolint:gosec // the user's own file
	if err != nil {
		return verbs.Clock{}, fmt.Errorf("%w (%s)", err, hint)
	}
	defer f.Close() //nolint:errcheck // only read
	c, err := stamps.ReadSnapshot(f)
	if err != nil {
		return c, fmt.Errorf("%s: %w (%s)", path, err, hint)
	}
	return c, nil
}
