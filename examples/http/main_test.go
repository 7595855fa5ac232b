package main

import (
	"fmt"
	"os"
)

func Example() {
	if err := run(os.Stdout, ""); err != nil {
		fmt.Println(err)
	}
	// Output:
	// 200 OK: hello, world, over RDMA
	// 200 OK: hello, again, over RDMA
}
