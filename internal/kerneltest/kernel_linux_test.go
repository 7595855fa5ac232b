package kerneltest

import (
	"testing"

	"github.com/adverb-rdma/adverb/internal/testenv"
	"github.com/adverb-rdma/adverb/internal/verbstest/rig"
)

// TestLinux has every test that needs the VM, so that it boots once.
func TestLinux(t *testing.T) {
	var rxe rig.Target
	rxe.Devices = [2]string{testenv.RXE, testenv.RXE}
	testenv.VM{}.Test(t, func(t *testing.T) {
		t.Run("commands", func(t *testing.T) { testCommands(t, testenv.RXE) })
		t.Run("rxe", func(t *testing.T) {
			run(t, rxe, "allocations", allocatesNothing)
			run(t, rxe, "leaks", func(r *rig.Rig) { leaksNothing(r, rxe) })
			run(t, rxe, "long-message", refusesLongMessage)
			run(t, rxe, "own-addresses", reachesOwnAddresses)
			run(t, rxe, "to-the-host", sendDatagrams)
		})
	}, func(t *testing.T) {
		t.Run("rxe", func(t *testing.T) { t.Run("to-the-host", receiveDatagrams) })
	})
}

func run(t *testing.T, target rig.Target, name string, check func(*rig.Rig)) {
	t.Run(name, func(t *testing.T) {
		if err := rig.Run(t.Context(), target, check); err != nil {
			t.Fatal(err)
		}
	})
}
