package transfer

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// A keyring collects the keys of a grant's windows on one connection.
type keyring struct {
	conn uint64
	keys []uint32 // Once it is whole, it has one for each extent.
}

// keysOn returns the keys of the remote's windows on a connection, or nil if some are missing.
func (r *Remote) keysOn(c *conn) []uint32 {
	if k := r.keyrings[c.path.id]; k != nil && k.conn == c.id && len(k.keys) == len(r.table.extents) {
		return k.keys
	}
	return nil
}

// mayUse reports whether a connection is up, and has the remote's keys.
func (r *Remote) mayUse(c *conn) bool {
	return c != nil && c.qp != nil && (!r.table.hasWindows || r.keysOn(c) != nil)
}

// awaitsKeys asks for the keys on each connection that is new to the remote. It reports whether the
// remote needs some, and has none yet.
func (r *Remote) awaitsKeys() bool {
	if !r.table.hasWindows {
		return false
	}
	awaits := true
	for i := range r.peer.paths {
		c := r.peer.paths[i].conn
		if c == nil || c.qp == nil {
			continue
		}
		if k := r.keyrings[c.path.id]; k == nil || k.conn != c.id {
			r.keyrings[c.path.id] = &keyring{conn: c.id}
			r.askForKeys(c, r.keyrings[c.path.id])
		}
		awaits = awaits && r.keysOn(c) == nil
	}
	return awaits
}

// askForKeys asks on the connection's own path, so that a dead one gets no work.
func (r *Remote) askForKeys(c *conn, k *keyring) {
	p := r.peer
	m := p.message(kindBind, c.id)
	m.Secret = bytesOf(r.ticket.secret)
	m.Arg = uint32(len(k.keys))
	missing := len(r.table.extents) - len(k.keys)
	p.engine.call(c.path, m, connectTimeout, func(reply *message, err error) {
		switch {
		case r.err != nil || c.closing || r.keyrings[c.path.id] != k:
		case err != nil:
			c.close(err)
		case reply.Status == statusRevoked:
			r.fail(ErrRevoked)
		case reply.Status != statusOK:
			c.close(fmt.Errorf("the owner could not bind its windows: %q", reply.body))
		case len(reply.body) != 4*min(missing, keysPerMessage):
			c.close(malformed("the wrong number of keys"))
		default:
			for key := range slices.Chunk(reply.body, 4) {
				k.keys = append(k.keys, binary.BigEndian.Uint32(key))
			}
			if missing > keysPerMessage {
				r.askForKeys(c, k)
			}
			p.markReady()
		}
	})
}
