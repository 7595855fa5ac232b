//go:build unix

package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// varying matches what changes from run to run: any word with a digit, its unit,
// and a histogram's bars.
var varying = regexp.MustCompile(`[-+]?[\w.]*\d[\w.:+µ-]*( (ns|us|ms|s)\b)?|#+`)

func shape(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, " ")), " ")
}

// TestManual runs each "$ " line of the manual, in order and in one directory.
// Every line of output that the manual shows must appear, but for its figures.
func TestManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	dir, ran := t.TempDir(), 0
	for _, block := range regexp.MustCompile("(?s)```(\\w*)\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if block[1] != "console" {
			t.Errorf("this block is not marked console, so nothing runs it:\n%s", block[2])
		}
		for _, example := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			line, shown, _ := strings.Cut(example, "\n")
			cmd := command(t, "sh", "-c", line)
			cmd.Dir = dir
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Errorf("%s: %v\n%s", line, err, out)
			}
			var shapes []string
			for l := range strings.Lines(string(out)) {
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
