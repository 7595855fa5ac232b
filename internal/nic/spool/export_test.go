package spool

// Pretend counts n more bytes as waiting, without their memory, until the writer has caught up.
func (s *Spool) Pretend(n uint64) { s.appended.Add(n) }
