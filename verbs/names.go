package verbs

import (
	"fmt"
	"strings"
)

// nameOf returns names[v], or kind(v) for a value that has no name.
func nameOf[T ~uint8](kind string, names []string, v T) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(v))
}

// namesOf joins the names of the set bits. names[i] belongs to bit i.
func namesOf[T ~uint8 | ~uint16 | ~uint32](names []string, bits T) string {
	if bits == 0 {
		return "none"
	}
	var set []string
	for i, name := range names {
		if bit := T(1) << i; name != "" && bits&bit != 0 {
			set = append(set, name)
			bits &^= bit
		}
	}
	if bits != 0 {
		set = append(set, fmt.Sprintf("%#x", uint32(bits)))
	}
	return strings.Join(set, "|")
}
