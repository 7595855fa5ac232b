// Package transfer moves memory between hosts, over every NIC, without a completion loop.
//
// The owner of the memory registers it as a Region, and makes a Grant of some of it. The
// grant's Ticket travels by any means, such as the program's RPC system. With it a peer opens
// a Remote, and reads or writes batches of operations. There is no server to run and no port
// to choose.
//
// A transfer is striped over all the pairs of NICs that reach each other. When a link, a path
// or a NIC fails, its work moves to the others, and it is used again once it returns.
//
// Ownership is exact. When Remote.Do returns, no NIC touches its local memory again. When
// Grant.Revoke returns, no peer touches the range, unless the grant is Trusted and the peer
// bypasses this package.
//
// It works on RoCE and InfiniBand: with mlx5, rxe and the NICs of package softnic, also under
// testing/synctest. Nothing is encrypted, and whoever has a ticket has what it grants.
// docs/guide/transfer.md is the guide.
package transfer

// Inside, an Engine plays two parts. As an owner it keeps grants, and a session for each engine
// that has opened one. As a requester it keeps a peer for each owner, with a path for each pair
// of NICs. The two talk in messages over one UD QP on each NIC, and data moves on an RC
// connection for each path.
//
// Engine.mu guards all of that. An unexported method needs it held, unless its comment says
// that it runs unlocked. Whatever may block in the kernel runs unlocked.
