// Package pcap writes a daemon's capture as a file that Wireshark reads.
package pcap

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/softhca/softhca/internal/ctl"
)

const snapLength = 1 << 16

// Create makes a file for a capture. That holds keys and data, so only its owner may read it.
func Create(path string) (*os.File, error) {
	// No signal would end a wait for the reader of a named pipe.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o600)
	if errors.Is(err, syscall.ENXIO) {
		return nil, fmt.Errorf("cannot write the capture: nothing reads %s; start its reader first", path)
	} else if err != nil {
		return nil, fmt.Errorf("cannot write the capture: %w", err)
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		_ = file.Chmod(0o600) // it may have been there before; some file systems have no modes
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
		sumUDP(packet)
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

// sumUDP fills in the UDP checksum of an IPv6 packet. RoCEv2 needs none, but Wireshark would show each packet as faulty.
func sumUDP(packet []byte) {
	const addressesAt, udpAt, checksumAt, payloadAt = 8, 40, 46, 48
	if len(packet) < payloadAt || packet[0]>>4 != 6 {
		return
	}
	sum := gopacket.ComputeChecksum(packet[addressesAt:], uint32(layers.IPProtocolUDP)+uint32(len(packet)-udpAt))
	binary.BigEndian.PutUint16(packet[checksumAt:], cmp.Or(gopacket.FoldChecksum(sum), 0xffff))
}
