//go:build linux

package main

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/adverb-rdma/adverb/internal/testenv"
)

// varying matches what changes from run to run: any word with a digit, its unit,
// and a histogram's bars.
var varying = regexp.MustCompile(`[-+]?[\w.]*\d[\w.:+µ-]*( (ns|us|ms|s)\b)?|#+`)

func shape(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, " ")), " ")
}

// runExample returns a line's output. One that ends in & runs on until the test
// ends, and gives its first line.
func runExample(t *testing.T, dir, line string) string {
	t.Helper()
	line, background := strings.CutSuffix(line, " &")
	if background {
		return startDaemon(t, command(t, "sh", "-c", "exec "+line)).first
	}
	cmd := command(t, "sh", "-c", line)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

// TestManual runs each "$ " line of the manual, in order and in one directory.
// Every line of output that the manual shows must appear, but for its figures.
func TestManual(t *testing.T) {
	t.Run("commands", func(t *testing.T) { testPage(t, "commands.md") })
	t.Run("agent", func(t *testing.T) {
		testenv.Program(t, "curl", "curl")
		t.Setenv("no_proxy", "*")
		testPage(t, "agent.md")
	})
}

func testPage(t *testing.T, name string) {
	manual, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	dir, ran := t.TempDir(), 0
	manual = bytes.ReplaceAll(manual, []byte("127.0.0.2"), []byte(testenv.LoopbackAddr(t).String()))
	for _, block := range regexp.MustCompile("(?s)```(\\w*)\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if block[1] != "console" {
			t.Errorf("this block is not marked console, so nothing runs it:\n%s", block[2])
		}
		for _, example := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			line, shown, _ := strings.Cut(example, "\n")
			out := runExample(t, dir, line)
			var shapes []string
			for l := range strings.Lines(out) {
				shapes = append(shapes, shape(l))
			}
			for l := range strings.Lines(shown) {
				if !slices.Contains(shapes, shape(l)) && shape(l) != "..." {
					t.Errorf("%s printed nothing like %q:\n%s", line, l, out)
				}
			}
			ran++
		}
	}
	if ran == 0 {
		t.Error("found no commands")
	}
}
