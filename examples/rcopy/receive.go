package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func receive(ctx context.Context, addr, path string) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists; remove it, or give another name", path)
	}
	partial, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".rcopy-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	defer partial.Close()

	id, size, err := awaitSender(ctx, addr)
	if err != nil {
		return err
	}
	defer id.Close()
	e, err := newEnd(id, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	if err != nil {
		return err
	}
	defer e.close()
	answer := rdmacm.DefaultConnParam()
	if answer.PrivateData, err = e.data.Remote().AppendBinary([]byte(magic)); err != nil {
		return err
	}
	if err := id.Accept(ctx, answer); err != nil {
		return err
	}

	ctx = e.whileConnected(ctx)
	sum, err := e.receiveFile(ctx, partial, size)
	if err != nil {
		return err
	}
	if err := e.expect(ctx, verbs.WCRecv, sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(e.inbox.Bytes(), sum) {
		err = fmt.Errorf("the checksum is %x here and %x there, so the copy is discarded", sum, e.inbox.Bytes())
	} else if err := publish(partial, path); err != nil {
		return err
	} else {
		fmt.Printf("%x  %s\n", sum, path)
	}
	// Closing would flush this message, so the sender, who knows when it has come, hangs up first.
	if e.post(ctx, verbs.SendWR{Opcode: verbs.OpSend, Inline: sum}) == nil {
		select {
		case <-ctx.Done():
		case <-time.After(patience):
		}
	}
	return err
}

// awaitSender returns the first request that comes from rcopy, and the size of its file.
func awaitSender(ctx context.Context, addr string) (*rdmacm.ID, int64, error) {
	listener, err := rdmacm.Listen(ctx, addr, nil)
	if err != nil {
		return nil, 0, err
	}
	defer listener.Close()
	fmt.Println("listening on", listener.Addr())
	for {
		id, err := listener.GetRequest(ctx)
		if err != nil {
			return nil, 0, err
		}
		// Private data arrives padded to 56 bytes, so the size is always there.
		if offer, found := bytes.CutPrefix(id.PeerParam().PrivateData, []byte(magic)); found {
			if size := int64(binary.BigEndian.Uint64(offer)); size >= 0 {
				return id, size, nil
			}
		}
		_ = id.Reject([]byte("this is rcopy")) // the stranger may have gone
		_ = id.Close()
	}
}

// receiveFile returns the checksum of what it has written.
func (e *end) receiveFile(ctx context.Context, file *os.File, size int64) ([]byte, error) {
	hash, bar := sha256.New(), newBar(size, "receiving")
	defer func() { _ = bar.Exit() }()
	sink := io.MultiWriter(file, hash, bar)
	for n := range pieces(size) {
		offset, length := piece(n, size)
		if err := e.expect(ctx, verbs.WCRecvRDMAWithImm, length); err != nil {
			return nil, err
		}
		if _, err := sink.Write(e.data.Bytes()[offset:][:length]); err != nil {
			return nil, err
		}
		if err := e.post(ctx, verbs.SendWR{Opcode: verbs.OpSend}); err != nil {
			return nil, err
		}
	}
	return hash.Sum(nil), nil
}

// publish gives a complete file its name. Unlike a rename, a link fails if that has been taken meanwhile.
func publish(file *os.File, path string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}
