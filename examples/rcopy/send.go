package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func send(ctx context.Context, addr, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()

	id, err := rdmacm.Resolve(ctx, addr, nil)
	if err != nil {
		return err
	}
	defer id.Close() // which disconnects
	e, err := newEnd(id, 0)
	if err != nil {
		return err
	}
	defer e.close()
	offer := rdmacm.DefaultConnParam()
	offer.PrivateData = binary.BigEndian.AppendUint64([]byte(magic), uint64(info.Size()))
	if err := id.Connect(ctx, offer); err != nil {
		return err
	}
	var theirs verbs.RemoteRegion
	answer, found := bytes.CutPrefix(id.PeerParam().PrivateData, []byte(magic))
	if !found || theirs.UnmarshalBinary(answer) != nil {
		return fmt.Errorf("what listens at %s is not rcopy", addr)
	}

	ctx = e.whileConnected(ctx)
	sum, err := e.sendFile(ctx, file, info.Size(), theirs)
	if err != nil {
		return err
	}
	if err := e.post(ctx, verbs.SendWR{Opcode: verbs.OpSend, Inline: sum}); err != nil {
		return err
	}
	// The receiver answers only once the file is safe under its name, or the checksums differ.
	if err := e.expect(ctx, verbs.WCRecv, sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(e.inbox.Bytes(), sum) {
		return fmt.Errorf("the checksum is %x here and %x there, so the copy is discarded", sum, e.inbox.Bytes())
	}
	fmt.Printf("%x  %s\n", sum, path)
	return nil
}

// sendFile returns the checksum of what it has sent, once the receiver has taken all of that.
func (e *end) sendFile(ctx context.Context, file *os.File, size int64, theirs verbs.RemoteRegion) ([]byte, error) {
	hash, bar := sha256.New(), newBar(size, "sending")
	defer func() { _ = bar.Exit() }()
	source := io.TeeReader(file, io.MultiWriter(hash, bar))
	for n := range pieces(size) {
		// A slot is free there when the receiver says so, and here when its write has completed.
		if n >= slots {
			if err := e.expect(ctx, verbs.WCRecv, 0); err != nil {
				return nil, err
			}
		}
		if err := e.settle(ctx, slots-1); err != nil {
			return nil, err
		}
		offset, length := piece(n, size)
		if _, err := io.ReadFull(source, e.data.Bytes()[offset:][:length]); err != nil {
			return nil, fmt.Errorf("cannot read all %d B of %s: %w", size, file.Name(), err)
		}
		write := verbs.SendWR{Opcode: verbs.OpRDMAWriteWithImm, SGList: []verbs.SGE{e.data.SGE(offset, length)}, Remote: theirs.At(uint64(offset))}
		if err := e.post(ctx, write); err != nil {
			return nil, err
		}
	}
	for range min(pieces(size), slots) {
		if err := e.expect(ctx, verbs.WCRecv, 0); err != nil {
			return nil, err
		}
	}
	return hash.Sum(nil), nil
}
