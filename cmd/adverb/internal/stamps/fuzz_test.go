package stamps

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
)

func outcome(r io.Reader, hex bool) (list []uint64, problem string) {
	for stamp, err := range Read(r, hex) {
		if err != nil {
			return list, err.Error()
		}
		list = append(list, stamp)
	}
	return list, ""
}

// A list means the same however it arrives and whatever ends its lines, a snapshot that is
// accepted can be saved again, and a refusal is one printable line.
func FuzzFiles(f *testing.F) {
	f.Add("\ufeff12\r\n0x1F # a comment\r\n\r\n\"007\"\r\x1a", false)
	f.Add("\xff\xfe1\x00f\x00\r\x00\n\x00", true)
	f.Add("1.5E+12\n", false)
	f.Add(`{"snapshot": {"version":1,"nsec":"1790000000000000000","cycles":"5","frac":"7","mask":"2199023255551","mult":2147483648,"shift":31}}`, false)
	f.Fuzz(func(t *testing.T, text string, hex bool) {
		list, problem := outcome(strings.NewReader(text), hex)
		same := func(how string, r io.Reader) {
			if again, other := outcome(r, hex); !slices.Equal(again, list) || other != problem {
				t.Fatalf("%q gives %v and %q, but %s %v and %q", text, list, problem, how, again, other)
			}
		}
		same("a byte at a time", iotest.OneByteReader(strings.NewReader(text)))
		if !strings.ContainsAny(text, "\r\ufffd") && len(text) < 1<<15 {
			same("with CRLF", strings.NewReader(strings.ReplaceAll(text, "\n", "\r\n")))
			same("with CR", strings.NewReader(strings.ReplaceAll(text, "\n", "\r")))
		}

		clock, err := ReadSnapshot(strings.NewReader(text))
		if messages := fmt.Sprint(problem, err); strings.ContainsFunc(messages, unicode.IsControl) {
			t.Fatalf("%q has a control character", messages)
		}
		if err == nil {
			saved, _ := json.Marshal(clock)
			if again, err := ReadSnapshot(strings.NewReader(string(saved))); again != clock || err != nil {
				t.Fatalf("%+v is saved as %s, and read as %+v, %v", clock, saved, again, err)
			}
		}
	})
}
