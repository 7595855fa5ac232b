package main

import "slices"

var faults = slices.Concat(clockFaults, resizeFaults, lockFaults, badRequestFaults, barrierFaults, wrapFaults, keyFaults,
	dropFaults, wakeFaults, encodingFaults)

const mlx5, mthca, engine = "internal/client/provider/mlx5", "internal/client/provider/mthca", "internal/nic/engine"

const transport = "test/system/transport"

func test(pkg, name string) check  { return check{pkg: pkg, test: name} }
func raced(pkg, name string) check { return check{pkg: pkg, test: name, race: true} }
func suite(name string) check      { return test("internal/conformance", "TestSoftwareNIC/"+name) }
func listing(name string) check    { return test("test/meta/fences", "TestFences/"+name) }
func compared(host string) check {
	return test("test/peers/differential", "TestProviderAgreesWithRDMACore/"+host)
}

// A poll reads the clock before it consumes, reads it whole, and multiplies in 128 bits.
var clockFaults = []fault{
	{
		"Poll consumes before the clock read", "poll.go",
		in(") takeLocked(", "return 0, cq.busy(mode)", "if mode == forPoll { cq.pollRing(wcs) }; return 0, cq.busy(mode)"),
		test("test/system/endtoend", "TestBusyClockKeepsCompletion"),
	},
	{
		"StartPoll consumes before the clock read", "poll.go",
		in(") takeLocked(", "return 0, cq.busy(mode)", "if mode == forStart { cq.pollRing(wcs) }; return 0, cq.busy(mode)"),
		test("test/system/endtoend", "TestBusyClockKeepsCompletion"),
	},
	{
		"Wait consumes before the clock read", "poll.go",
		in(") takeLocked(", "return 0, cq.busy(mode)", "if mode == forWait { cq.pollRing(wcs) }; return 0, cq.busy(mode)"),
		test("test/system/endtoend", "TestStuckClockIsReportedAfterASecond"),
	},
	{
		"the backlog is consumed before the clock read", "poll.go",
		in(") takeLocked(", "return 0, cq.busy(mode)", "cq.setBacklogLocked(cq.backlog[copy(wcs, cq.backlog):]); return 0, cq.busy(mode)"),
		test(".", "TestBusyClockKeepsCompletionsReadAhead"),
	},
	{
		"the fast Poll consumes without a look at the page", "poll.go",
		in(") poll(", "cq.stale()", "false"),
		test("test/system/endtoend", "TestBusyClockKeepsCompletion"),
	},
	{
		"the fast StartPoll consumes without a look at the page", "poll.go",
		in(") step(", "cq.stale()", "false"),
		test(".", "TestBusyClockKeepsCompletionsReadAhead"),
	},
	{
		"the reader skips the second sequence read", "internal/clockpage/page.go",
		in(") Read(", "p.Seq() == seq", "true"),
		listing("clockpage-arm64"),
	},
	{
		"the reader accepts an odd sequence number", "internal/clockpage/page.go",
		in(") Read(", "seq&updating != 0", "false"),
		test("internal/clockpage", "TestReadGivesUpMidUpdate"),
	},
	{
		"a later stamp has a 64-bit product", "verbs/clock.go",
		in(") UnixNano(", "hi+carry", "0*(hi+carry)"),
		test("verbs", "TestClockVectors"),
	},
	{
		"an earlier stamp has a 64-bit product", "verbs/clock.go",
		in(") UnixNano(", "hi-borrow", "0"),
		test("verbs", "TestClockVectors"),
	},
	{
		"a poll has a 64-bit product", "internal/clockpage/near.go",
		in(") Follow(", "(math.MaxUint64-clock.Frac)/uint64(clock.Mult)", "math.MaxUint64"),
		test(".", "TestConverterAgreesWithClock"),
	},
	{
		"the timecounter has a 64-bit product", "internal/clockpage/timecounter.go",
		in(") Refresh(", "(hi+carry)", "0*(hi+carry)"),
		test("internal/clockpage", "TestRefreshLosesNoTime"),
	},
}

// A resize initialises the new ring, all of it.
var resizeFaults = []fault{
	{
		"mlx5 initialises the old ring", mlx5 + "/cq.go",
		in(") Resize(", "req := abi.ResizeCQ{", "clear(ring.buf.Bytes); for i := range cq.size { cq.entry(i).OpOwn = abi.MLX5_CQE_INVALID << 4 }; req := abi.ResizeCQ{"),
		test(".", "TestResizedRingStartsEmptyAndInStep/connectx"),
	},
	{
		"mlx5 initialises the new ring to the old size", mlx5 + "/cq.go",
		in(") Resize(", "req := abi.ResizeCQ{", "for i := cq.size; i < ring.size; i++ { ring.entry(i).OpOwn = 0 }; req := abi.ResizeCQ{"),
		test(".", "TestResizedRingStartsEmptyAndInStep/connectx"),
	},
	{
		"mthca initialises the old ring", mthca + "/cq.go",
		in(") Resize(", "if _, err := d.ctx.ResizeCQ(", "clear(entries); for i := range cq.entries { cq.entries[i].Owner = abi.MTHCA_CQ_ENTRY_OWNER_HW }; if _, err := d.ctx.ResizeCQ("),
		test(".", "TestResizedRingStartsEmptyAndInStep/tavor"),
	},
	{
		"mthca initialises the new ring to the old size", mthca + "/cq.go",
		in(") Resize(", "if _, err := d.ctx.ResizeCQ(", "clear(entries[min(len(cq.entries), len(entries)):]); if _, err := d.ctx.ResizeCQ("),
		test(".", "TestResizedRingStartsEmptyAndInStep/arbel"),
	},
}

// No failure keeps a lock.
var lockFaults = []fault{
	{
		"a failed PostSend keeps the lock", "datapath.go",
		in("*QP) PostSend(", "q.leave()", "if err == nil { q.leave() }"),
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a failed PostRecv keeps the lock", "datapath.go",
		in("*QP) PostRecv(", "q.leave()", "if err == nil { q.leave() }"),
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a failed post to an SRQ keeps the lock", "datapath.go",
		in("*SRQ) PostRecv(", "srq.leave()", "if err == nil { srq.leave() }"),
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a post in the wrong state keeps the ring", "guard.go",
		in(") admit(", "g.leave()", ""),
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a post in the wrong state keeps the mutex", "guard.go",
		in(") admit(", "g.leave()", "g.leave(); return err"),
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a failed poll keeps the lock", "poll.go",
		[]edit{
			{") take(", "defer cq.unlock()", "n, err := cq.takeLocked(wcs, mode); if err != nil { return n, err }; cq.unlock()"},
			{") take(", "return cq.takeLocked(wcs, mode)", "return n, nil"},
		},
		test(".", "TestFailedCallKeepsNoLock"),
	},
	{
		"a StartPoll that finds the page busy keeps the lock", "poll.go",
		in(") step(", "if cq.stale() {\n\t\tcq.leave()", "if cq.stale() {\n\t\tif !cq.refresh() { return verbs.ErrClockBusy }; cq.leave()"),
		test(".", "TestFailedCallKeepsNoLock"),
	},
}

// A post says which request failed.
var badRequestFaults = []fault{
	{
		"a send in the wrong state is counted", "datapath.go",
		in("*QP) PostSend(", "return 0, err", "return 1, err"),
		suite("default/post/before-connect/RC"),
	},
	{
		"a receive in the wrong state is counted", "datapath.go",
		in("*QP) PostRecv(", "return 0, err", "return 1, err"),
		test("test/system/endtoend", "TestInfiniHostRefusesPostsInReset"),
	},
	{
		"Tavor blames the first send", mthca + "/send.go",
		in(") post(", "return posted,", "if !sq.arbel { posted = 0 }; return posted,"),
		suite("tavor/post/bad-send-in-list/RC"),
	},
	{
		"Arbel blames the first send", mthca + "/send.go",
		in(") post(", "return posted,", "if sq.arbel { posted = 0 }; return posted,"),
		suite("arbel/post/bad-send-in-list/RC"),
	},
	{
		"Tavor blames the first receive", mthca + "/recv.go",
		in(") post(", "return posted,", "posted = 0; return posted,"),
		suite("tavor/post/bad-receive-in-list"),
	},
	{
		"Arbel blames the first receive", mthca + "/recv.go",
		in(") post(", "return posted,", "posted = 0; return posted,"),
		suite("arbel/post/bad-receive-in-list"),
	},
	{
		"mthca blames the next receive of an SRQ", mthca + "/srq.go",
		in(") write(", "return n, err", "return n + 1, err"),
		suite("arbel/srq/scatter"),
	},
	{
		"mlx5 blames the first send", mlx5 + "/send.go",
		in(") postAny(", "sq.commit(head+uint32(n), index)", "sq.commit(head+uint32(n), index); if err != nil { n = 0 }"),
		test(mlx5, "TestDoorbellNamesTheLastGoodRequest"),
	},
	{
		"mlx5 blames the first receive", mlx5 + "/recv.go",
		in(") postAny(", "return n, err", "if err != nil { n = 0 }; return n, err"),
		suite("default/post/bad-receive-in-list"),
	},
	{
		"mlx5 blames the first receive of an SRQ", mlx5 + "/srq.go",
		in(") PostRecv(", "return n, err", "if err != nil { n = 0 }; return n, err"),
		suite("default/srq/full"),
	},
}

// Each side sees what the other wrote before the word that announces it.
var barrierFaults = []fault{
	{
		"the NIC writes the owner byte before the body", "internal/nic/mem/mem.go",
		in("*Region) Publish(", "copy(to, b[:last])", "defer copy(to, b[:last])"),
		raced("internal/nic/mem", "TestPublishWritesTheLastWordLast"),
	},
	{
		"the NIC writes a block's owner byte before its body", "internal/nic/mem/region.go",
		in("func PublishBlock(", "*(*[60]byte)(to[:]) = head", "defer func() { *(*[60]byte)(to[:]) = head }()"),
		raced("internal/nic/mem", "TestPublishWritesTheLastWordLast"),
	},
	{
		"mlx5 reads the body before the owner byte", mlx5 + "/poll.go",
		[]edit{
			{") Poll(", "qpn := mellanox.BE32(e.SopDropQPN) & mask24", ""},
			{") Poll(", "last :=", "qpn := mellanox.BE32(e.SopDropQPN) & mask24; last :="},
		},
		raced(mlx5, "TestCQEIsReadBetweenItsOwnerByteAndTheRecord"),
	},
	{
		"mlx5 has no fence after the owner byte", mlx5 + "/poll.go",
		in(") Poll(", "dma.FromDevice()", ""),
		listing("mlx5-arm64"),
	},
	{
		"mlx5 has no fence after the owner byte of a rare CQE", mlx5 + "/poll.go",
		in(") pollAny(", "dma.FromDevice()", ""),
		listing("mlx5-arm64"),
	},
	{
		"mthca has no fence after the owner byte", mthca + "/poll.go",
		in(") Poll(", "dma.FromDevice()", ""),
		listing("mthca-arm64"),
	},
	{
		"mthca gives a CQE back before it reads it", mthca + "/poll.go",
		[]edit{
			{") Poll(", "describeRecv(wc, e, last)", "cq.giveBack(e, last); describeRecv(wc, e, last); continue"},
		},
		raced(mthca, "TestCQEIsReadOnlyWhileItIsOurs"),
	},
	{
		"mlx5 writes the record before a receive", mlx5 + "/recv.go",
		[]edit{
			{") post(", "rq.commit(head)", "rq.ledger.Commit(head)"},
			{") post(", "for i := range wrs {", "dma.Publish(rq.record, mellanox.BE32(uint32(uint16(head)+uint16(len(wrs))))); for i := range wrs {"},
		},
		raced(mlx5, "TestRecordFollowsTheRequest"),
	},
	{
		"mlx5 writes the record before a send", mlx5 + "/send.go",
		[]edit{
			{") post(", "sq.commit(head, index)", "sq.nextBlock = index; sq.ledger.Commit(head)"},
			{") post(", "for i := range wrs {", "dma.Publish(sq.record, mellanox.BE32(uint32(uint16(sq.nextBlock)+uint16(len(wrs))))); for i := range wrs {"},
		},
		raced(mlx5, "TestRecordFollowsTheRequest"),
	},
	{
		"mlx5 rings before it writes the record", mlx5 + "/send.go",
		in(") post(", "sq.commit(head, index)", "sq.ledger.Commit(head); defer sq.commit(head, index)"),
		test(mlx5, "TestDoorbellFollowsTheRecord"),
	},
	{
		"mlx5 has no fence before the record of a send", mlx5 + "/send.go",
		in(") commit(", "dma.ToDevice()", ""),
		listing("mlx5-arm64"),
	},
	{
		"mlx5 has no fence before the record of a receive", mlx5 + "/recv.go",
		in(") commit(", "dma.ToDevice()", ""),
		listing("mlx5-arm64"),
	},
	{
		"Arbel fences after the record", mthca + "/qp.go",
		in(") count(", "dma.ToDevice()", "defer dma.ToDevice()"),
		listing("mthca-arm64"),
	},
	{
		"mthca has no fence before a link", mthca + "/send.go",
		in(") attach(", "dma.ToDevice()", ""),
		listing("mthca-arm64"),
	},
	{
		"amd64 has no fence before a doorbell", "internal/dma/mmio_amd64.s",
		in("\u00b7ring(", "SFENCE // the doorbell", "// the doorbell"),
		listing("dma-amd64"),
	},
	{
		"amd64 has no fence after a doorbell", "internal/dma/mmio_amd64.s",
		in("\u00b7ring(", "SFENCE // the register", "// the register"),
		listing("dma-amd64"),
	},
	{
		"amd64 has no fence before BlueFlame", "internal/dma/mmio_amd64.s",
		in("\u00b7blueFlame(", "SFENCE // the doorbell", "// the doorbell"),
		listing("dma-amd64"),
	},
	{
		"amd64 has no fence after BlueFlame", "internal/dma/mmio_amd64.s",
		in("\u00b7blueFlame(", "SFENCE // the register", "// the register"),
		listing("dma-amd64"),
	},
	{
		"arm64 has no fence before a doorbell", "internal/dma/mmio_arm64.s",
		in("\u00b7ring(", "DSB  ST // the doorbell", "// the doorbell"),
		listing("dma-arm64"),
	},
	{
		"arm64 has no fence after a doorbell", "internal/dma/mmio_arm64.s",
		in("\u00b7ring(", "DSB  ST // the register", "// the register"),
		listing("dma-arm64"),
	},
	{
		"arm64 has no fence before BlueFlame", "internal/dma/mmio_arm64.s",
		in("\u00b7blueFlame(", "DSB  ST // the doorbell", "// the doorbell"),
		listing("dma-arm64"),
	},
	{
		"arm64 has no fence after BlueFlame", "internal/dma/mmio_arm64.s",
		in("\u00b7blueFlame(", "DSB    ST // the register", "// the register"),
		listing("dma-arm64"),
	},
	{
		"arm64 orders loads for ToDevice", "internal/dma/mmio_arm64.s",
		in("\u00b7ToDevice(", "OSHST", "OSHLD"),
		listing("dma-arm64"),
	},
	{
		"arm64 orders stores for FromDevice", "internal/dma/mmio_arm64.s",
		in("\u00b7FromDevice(", "OSHLD", "OSHST"),
		listing("dma-arm64"),
	},
}

// Indices and counters wrap.
var wrapFaults = []fault{
	{
		"mlx5 ignores the lap of a CQ", mlx5 + "/poll.go",
		in(") isReady(", "(last*r.size^index)&r.size == 0", "true"),
		test(mlx5, "TestCQEOfTheLastLapIsNotReady"),
	},
	{
		"inline bytes do not wrap", mlx5 + "/send.go",
		in(") writeInline(", "copied < len(data)", "copied < 0"),
		test(mlx5, "TestSendsWrap"),
	},
	{
		"BlueFlame does not wrap", "internal/dma/mmio_amd64.s",
		in("\u00b7blueFlame(", "XORL  AX, AX", ""),
		test("internal/dma", "TestBlueFlameCopiesAcrossTheEndOfTheQueue"),
	},
	{
		"the ledger compares numbers that have wrapped", "internal/client/provider/ledger.go",
		in(") RetireThrough(", "atomic.LoadUint32(&l.head)-l.tail <= *n-l.tail", "*n >= atomic.LoadUint32(&l.head) || *n < l.tail"),
		test("internal/client/provider", "TestLedgerRetiresOnlyWhatIsOutstandingAcrossTheWrap"),
	},
	{
		"Tavor keeps its whole index over a resize", mthca + "/cq.go",
		in(") Resize(", "cq.next &= uint32(cq.Depth())", ""),
		test(".", "TestResizedRingStartsEmptyAndInStep/tavor"),
	},
	{
		"the index in a WQE passes 16 bits", mlx5 + "/send.go",
		in(") place(", "uint16(index)", "index"),
		test(mlx5, "TestSendsWrap"),
	},
	{
		"the record of sends passes 16 bits", mlx5 + "/send.go",
		in(") commit(", "uint16(nextBlock)", "nextBlock"),
		test(mlx5, "TestSendsWrap"),
	},
	{
		"the index in Arbel's doorbell passes 16 bits", mthca + "/send.go",
		in(") bell(", "uint16(head)", "head"),
		test(".", "TestWorkQueueCountersWrapAt16Bits/own/arbel"),
	},
	{
		"the NIC compares receive counters that have wrapped", "internal/nic/card/connectx/recv.go",
		in(") NextRecv(", "uint16(counter) == q.recvTaken", "uint16(counter) <= q.recvTaken"),
		test(".", "TestWorkQueueCountersWrapAt16Bits/own/connectx"),
	},
	{
		"the consumer index passes 24 bits", mlx5 + "/poll.go",
		in(") publish(", "cq.next&mask24", "cq.next"),
		test(mlx5, "TestOwnerBitAcrossLapsAndTheIndexWrap"),
	},
	{
		"the armed index passes 24 bits", mlx5 + "/cq.go",
		in(") Arm(", "cq.next&mask24", "cq.next"),
		test(mlx5, "TestArmingNumberAdvancesWithEvents"),
	},
	{
		"the NIC subtracts consumer indices in 32 bits", "internal/nic/card/connectx/cq.go",
		in(") outstanding(", "(q.produced - q.consumed) & indexMask", "q.produced - q.consumed"),
		test("internal/nic/card/connectx", "TestConsumerIndexWrapsAt24Bits"),
	},
	{
		"PSNs are compared in 32 bits", "internal/nic/fabric/roce/packet.go",
		in("Distance(", "int32((a-b)<<8) >> 8", "int32(a - b)"),
		test(engine, "TestPSNWrapsWithinAMessage"),
	},
	{
		"the PSN that UC expects passes 24 bits", engine + "/qp.go",
		in(") SetRecvPSN(", " & roce.PSNMask", ""),
		test(engine, "TestPSNWrapsWithinAMessage"),
	},
	{
		"a later stamp is not masked", "verbs/clock.go",
		in(") UnixNano(", "(ticks - c.Cycles) & c.Mask", "ticks - c.Cycles"),
		test("verbs", "TestClockVectors"),
	},
	{
		"an earlier stamp is not masked", "verbs/clock.go",
		in(") UnixNano(", "(c.Cycles-ticks)&c.Mask", "c.Cycles-ticks"),
		test("verbs", "TestClockVectors"),
	},
}

// Memory is reached only by its key, and a QP only by its own.
var keyFaults = []fault{
	{
		"a key's tag is ignored", engine + "/keys.go",
		in(") grants(", "k.num != num", "false"),
		test(engine, "TestKeyGrantsItsOwnBytesAndNoMore"),
	},
	{
		"a key's PD is ignored", engine + "/keys.go",
		in(") grants(", "k.PD != pd", "false"),
		test(engine, "TestKeyGrantsItsOwnBytesAndNoMore"),
	},
	{
		"a key reaches one byte too far", engine + "/keys.go",
		in(") grants(", "n <= k.Len-off", "n <= k.Len-off+1"),
		test(engine, "TestKeyGrantsItsOwnBytesAndNoMore"),
	},
	{
		"a key reaches what starts beyond its end", engine + "/keys.go",
		in(") grants(", "off <= k.Len", "true"),
		test(engine, "TestKeyGrantsItsOwnBytesAndNoMore"),
	},
	{
		"a write needs no access in the rkey", engine + "/inbound.go",
		in(") storeWrite(", "m.length, verbs.RemoteWrite", "m.length, 0"),
		test(engine, "TestEachRequestNeedsItsOwnAccess"),
	},
	{
		"a read needs no access in the rkey", engine + "/rc_responder.go",
		[]edit{
			{") acceptRead(", "p.Length, verbs.RemoteRead", "p.Length, 0"},
			{") readInto(", "verbs.RemoteRead", "0"},
		},
		test(engine, "TestEachRequestNeedsItsOwnAccess"),
	},
	{
		"an atomic needs only write access in the rkey", engine + "/rc_responder.go",
		in(") applyAtomic(", "8, verbs.RemoteAtomic", "8, verbs.RemoteWrite"),
		test(engine, "TestEachRequestNeedsItsOwnAccess"),
	},
	{
		"a receive needs no access in the lkey", engine + "/scatter.go",
		in(") scatter(", "verbs.LocalWrite", "0"),
		test(engine, "TestEachRequestNeedsItsOwnAccess"),
	},
	{
		"a write needs no access in the QP", engine + "/inbound.go",
		in(") storeWrite(", "q.Access&verbs.RemoteWrite == 0", "false"),
		test(engine, "TestEachRequestNeedsItsOwnAccess"),
	},
	{
		"a repeated read needs no access in the QP", engine + "/rc_responder.go",
		in(") acceptRead(", "rc.Access&verbs.RemoteRead == 0", "rc.Access&verbs.RemoteRead == 0 && p.PSN == rc.recvPSN"),
		test(engine, "TestRepeatedReadNeedsItsAccessStill"),
	},
	{
		"the Q_Key is ignored", engine + "/ud.go",
		in(") receive(", "p.QKey != ud.QKey", "false"),
		test(engine, "TestDatagramNeedsBothKeys"),
	},
	{
		"the P_Key is ignored", engine + "/link.go",
		in(") dispatch(", "p.PKey|fullMember == roce.DefaultPKey", "fullMember != 0"),
		test(engine, "TestDatagramNeedsBothKeys"),
	},
	{
		"the DC key is ignored", engine + "/dc_target.go",
		in(") receive(", "p.Session.Key != t.cfg.DCKey", "false"),
		test(transport, "TestWrongDCKeyTouchesNothing/in-process"),
	},
	{
		"an earlier DC session is served again", engine + "/dc_target.go",
		in(") receive(", "p.Session.Number > r.current.Number", "p.Session.Number != r.current.Number"),
		test(engine, "TestCopyFromAnEarlierDCSessionIsNotServed"),
	},
	{
		"a window's earlier key still works", engine + "/keys.go",
		in(") grants(", "k.num != num", "k.num != num && !k.isWindow"),
		test(transport, "TestStaleWindowTouchesNothing/in-process"),
	},
	{
		"an access to an unmapped page succeeds", "internal/nic/mem/demand.go",
		in(") access(", "return syscall.EFAULT", "_ = syscall.EFAULT"),
		test(transport, "TestPagingFaultsOnceAndFollowsTheMapping/in-process"),
	},
	{
		"an XRC request reaches the SRQ of another domain", "internal/nic/card/connectx/xrc.go",
		in(") Find(", "s.xrcd != q.xrcd", "false"),
		test("internal/nic/pci/firmware", "TestXRCTargetTakesFromTheSRQsOfItsDomain"),
	},
}

// Each frame that a receive queue drops is counted.
var dropFaults = []fault{
	{
		"a frame that finds no receive is not counted", engine + "/raw.go",
		in(") storeFrame(", "q.account(noReceive)", ""),
		test(transport, "TestRSSPicksTheQueueOfMicrosoftsVectors"),
	},
	{
		"a frame that finds a client's inbox full is not counted", engine + "/dmainbox.go",
		in(") holdFrame(", "qp.account(noReceive)", ""),
		test(engine, "TestFramesForABlockedClientAreStoredOrCounted"),
	},
}

// A waiter wakes when it should, and no sooner.
var wakeFaults = []fault{
	{
		"the shortcut ignores the ACK's path", engine + "/shortcut.go",
		in(") directPeer(", "nic.port.Neighbour(&far.Route, rc.MTU) != (*endpoint)(rc.device)", "false"),
		test("test/system/transport", "TestShortcutChangesNothing"),
	},
	{
		"SolicitedOnly is ignored", ".",
		in(") arm(", "cq.config.SolicitedOnly", "false"),
		suite("default/wait/solicited/RC"),
	},
}

// A provider writes and reads the same bytes as rdma-core's. The software NIC forgives these
// faults, and a card would not.
var encodingFaults = []fault{
	{
		"mlx5 asks for the small fence", mlx5,
		in("", "|= abi.MLX5_WQE_CTRL_FENCE", "|= abi.MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE"),
		compared("default"),
	},
	{
		"BlueFlame keeps to one half of its register", mlx5,
		in("", "db.turn++", ""),
		compared("default"),
	},
	{
		"a syndrome gives the wrong status", "internal/client/provider/mellanox",
		in("", "verbs.StatusBadResponse", "verbs.StatusRemoteOp"),
		compared("default"),
	},
	{
		"Tavor's CQ doorbell counts one too many", mthca,
		in("", "cq.num, count-1", "cq.num, count"),
		compared("tavor"),
	},
	{
		"Tavor marks each link of a list as rung", mthca,
		in("", "sq.innerDBD|", "abi.MTHCA_NEXT_DBD|"),
		compared("tavor"),
	},
}
