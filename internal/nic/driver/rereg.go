package driver

import (
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// reregMR registers the region anew, and gives the new one the old one's handle.
// If that fails, the old one is as it was.
func reregMR(c *Call, req *abi.ReregMR, resp *abi.ReregMRResp) error {
	const known = abi.IBV_REREG_MR_CHANGE_TRANSLATION | abi.IBV_REREG_MR_CHANGE_PD | abi.IBV_REREG_MR_CHANGE_ACCESS
	switch {
	case req.Flags == 0:
		return syscall.EINVAL
	case req.Flags&^known != 0:
		return syscall.EOPNOTSUPP
	}
	f := c.File
	old, err := lookup[*mr](f, req.MRHandle)
	switch {
	case err != nil:
		return err
	case old.isDMABuf:
		return syscall.EOPNOTSUPP
	case old.key.HasWindows():
		return syscall.EBUSY
	}
	r := registration{pd: old.pd, access: old.key.Access, start: old.start, iova: old.key.IOVA, len: old.key.Len, pin: c.Pin}
	if req.Flags&abi.IBV_REREG_MR_CHANGE_TRANSLATION != 0 {
		r.start, r.iova, r.len = req.Start, req.HCAVA, req.Length
	}
	if req.Flags&abi.IBV_REREG_MR_CHANGE_ACCESS != 0 {
		r.access = verbs.Access(req.AccessFlags)
	}
	if req.Flags&abi.IBV_REREG_MR_CHANGE_PD != 0 {
		if r.pd, err = lookup[*PD](f, req.PDHandle); err != nil {
			return err
		}
	}
	handle, m, err := c.register(r)
	if err != nil {
		return err
	}
	c.Commit()
	f.table[handle], f.table[req.MRHandle] = old, m
	f.remove(handle)
	resp.LKey, resp.RKey = m.key.Num(), m.key.Num()
	return nil
}
