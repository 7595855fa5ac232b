package adverb_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestReadmeProgramIsTheExample(t *testing.T) {
	_, program, found := strings.Cut(read(t, "README.md"), "```go")
	if !found {
		t.Fatal("the README has no program")
	}
	program, _, _ = strings.Cut(program, "```")
	example := read(t, "example_test.go")
	for line := range strings.Lines(program) {
		if _, example, found = strings.Cut(example, strings.TrimSpace(line)); !found {
			t.Fatalf("the example lacks %q, or has it earlier", line)
		}
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("docs/*.md")
	link := regexp.MustCompile(`\]\(([^)#:]+)[)#]`)
	for _, page := range append(pages, "README.md") {
		for _, m := range link.FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), m[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
