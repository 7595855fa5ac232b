package verbs

import (
	"encoding/json"
	"errors"
	"fmt"
)

const clockVersion = 1

// clockJSON is the stored form. The 64-bit numbers are strings because many
// JSON tools would round them. Pointers tell a missing key from a zero.
type clockJSON struct {
	Version int     `json:"version"`
	Nsec    *uint64 `json:"nsec,string"`
	Cycles  *uint64 `json:"cycles,string"`
	Frac    *uint64 `json:"frac,string"`
	Mask    *uint64 `json:"mask,string"`
	Mult    *uint32 `json:"mult"`
	Shift   *uint32 `json:"shift"`
}

// MarshalJSON writes an object with the key "version" and each field in lower case.
func (c Clock) MarshalJSON() ([]byte, error) {
	return json.Marshal(clockJSON{clockVersion, &c.Nsec, &c.Cycles, &c.Frac, &c.Mask, &c.Mult, &c.Shift})
}

// UnmarshalJSON reads what MarshalJSON wrote, and refuses a snapshot that no
// clock could have given. On error c is unchanged.
func (c *Clock) UnmarshalJSON(b []byte) error {
	b = trimText(b)
	if string(b) == "null" {
		return nil
	}
	got, err := parseClock(b)
	if err != nil {
		return fmt.Errorf("unmarshal clock snapshot: %w", err)
	}
	*c = got
	return nil
}

func parseClock(b []byte) (Clock, error) {
	var j clockJSON
	if err := json.Unmarshal(b, &j); err != nil {
		return Clock{}, err
	}
	if j.Version != clockVersion {
		return Clock{}, fmt.Errorf("format version %d is unknown: this is no snapshot, or one from a later adverb", j.Version)
	}
	if j.Nsec == nil || j.Cycles == nil || j.Frac == nil || j.Mask == nil || j.Mult == nil || j.Shift == nil {
		return Clock{}, errors.New("it needs each of the keys nsec, cycles, frac, mask, mult and shift")
	}
	c := Clock{Nsec: *j.Nsec, Cycles: *j.Cycles, Frac: *j.Frac, Mask: *j.Mask, Mult: *j.Mult, Shift: *j.Shift}
	switch {
	case c.Mult == 0:
		return Clock{}, errors.New("mult is 0, so the clock would stand still")
	case c.Shift >= 64:
		return Clock{}, fmt.Errorf("shift %d is not below 64", c.Shift)
	case c.Mask == 0 || c.Mask&(c.Mask+1) != 0:
		return Clock{}, fmt.Errorf("mask %#x is not a run of low bits", c.Mask)
	}
	return c, nil
}
