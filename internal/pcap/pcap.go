// Package pcap writes a daemon's capture as a file that Wireshark reads.
package pcap

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/softhca/softhca/internal/ctl"
)

const snapLength = 1 << 16

// Create makes a file for a capture. That holds keys and data, so only its owner may read it.
func Create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot write the capture: %w", err)
	}
	return file, nil
}

// Write copies a capture until it ends, or until limit packets unless that is 0. It returns how many it wrote.
func Write(to io.Writer, from *ctl.Capture, limit uint64) (packets uint64, err error) {
	buffer := bufio.NewWriterSize(to, 1<<20)
	file := pcapgo.NewWriterNanos(buffer)
	for err = file.WriteFileHeader(snapLength, layers.LinkTypeRaw); err == nil && (limit == 0 || packets < limit); packets++ {
		if from.Idle() { // for whoever watches live
			if err = buffer.Flush(); err != nil {
				break
			}
		}
		at, packet, ended := from.Next()
		if errors.Is(ended, io.EOF) {
			break
		} else if ended != nil {
			return packets, errors.Join(ended, buffer.Flush())
		}
		err = file.WritePacket(gopacket.CaptureInfo{Timestamp: at, CaptureLength: len(packet), Length: len(packet)}, packet)
	}
	if err == nil {
		err = buffer.Flush()
	}
	if err != nil {
		return packets, fmt.Errorf("cannot write the capture: %w", err)
	}
	return packets, nil
}
