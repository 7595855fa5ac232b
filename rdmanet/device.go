package rdmanet

import (
	"errors"
	"sync"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/verbs"
)

// A device is open for as long as it has connections, which share its descriptors and
// its goroutines.
type device struct {
	*adverb.Device
	name  string
	users int // guarded by devices
}

var devices = struct {
	sync.Mutex
	open map[string]*device
}{open: make(map[string]*device)}

// newPD makes a domain on the device of that name, which must later be released.
func newPD(name string) (*device, *adverb.PD, error) {
	for retried := false; ; retried = true {
		d, err := acquire(name)
		if err != nil {
			return nil, nil, err
		}
		pd, err := d.NewPD()
		if err == nil {
			return d, pd, nil
		}
		gone := errors.Is(err, verbs.ErrDeviceGone) // and another may have its name by now
		if err = errors.Join(err, d.release(gone)); !gone || retried {
			return nil, nil, err
		}
	}
}

func acquire(name string) (*device, error) {
	devices.Lock()
	defer devices.Unlock()
	d := devices.open[name]
	if d == nil {
		dev, err := adverb.Open(name)
		if err != nil {
			return nil, err
		}
		d = &device{Device: dev, name: name}
		devices.open[name] = d
	}
	d.users++
	return d, nil
}

// release undoes acquire. With retire, the device gets no new users.
func (d *device) release(retire bool) error {
	devices.Lock()
	d.users--
	last := d.users == 0
	if (last || retire) && devices.open[d.name] == d {
		delete(devices.open, d.name)
	}
	devices.Unlock()
	if last {
		return d.Close()
	}
	return nil
}
