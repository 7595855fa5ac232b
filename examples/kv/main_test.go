package main

import (
	"fmt"
	"os"
)

func Example() {
	if err := run(os.Stdout, "", []string{"copper", "gold", "iron", "lead", "mercury", "silver", "tin", "wood"}); err != nil {
		fmt.Println(err)
	}
	// Output:
	// copper = Cu
	// gold = Au
	// iron = Fe
	// lead = Pb
	// mercury = Hg
	// silver = Ag
	// tin = Sn
	// wood is not there
}
