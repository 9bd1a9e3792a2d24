//go:build linux

package conformance

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
)

type binaryForm interface {
	encoding.BinaryAppender
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// The bytes are spelled out, because programs of different releases exchange them.
var binaryForms = []struct {
	value binaryForm
	size  int
	bytes string
}{
	{
		&verbs.RemoteRegion{Addr: 0x0102030405060708, Length: 0x1112131415161718, RKey: 0x21222324}, verbs.RemoteRegionSize,
		"\x01\x02\x03\x04\x05\x06\x07\x08" + "\x11\x12\x13\x14\x15\x16\x17\x18" + "\x21\x22\x23\x24",
	},
	{
		&verbs.Endpoint{GID: verbs.GID([]byte("0123456789abcdef")), LID: 0x0102, QPN: 0x111213, PSN: 0x212223, MTU: verbs.MTU4096}, verbs.EndpointSize,
		"0123456789abcdef" + "\x01\x02" + "\x00\x11\x12\x13" + "\x00\x21\x22\x23" + "\x05",
	},
}

func zeroOf(value binaryForm) binaryForm {
	return reflect.New(reflect.TypeOf(value).Elem()).Interface().(binaryForm)
}

func TestBinaryForms(t *testing.T) {
	w := &world{T: t}
	for _, form := range binaryForms {
		encoded, err := form.value.AppendBinary([]byte("before"))
		w.ok(err)
		w.equal("the binary form", string(encoded), "before"+form.bytes)
		w.equal("its size", len(form.bytes), form.size)

		decoded := zeroOf(form.value)
		w.ok(decoded.UnmarshalBinary([]byte(form.bytes + "padding")))
		w.equal("the value", decoded, form.value)

		text, err := json.Marshal(form.value)
		w.ok(err)
		decoded = zeroOf(form.value)
		w.ok(json.Unmarshal(text, decoded))
		w.equal("the value from JSON", decoded, form.value)
	}
}

func FuzzBinaryForms(f *testing.F) {
	for _, form := range binaryForms {
		f.Add([]byte(form.bytes))
		f.Add([]byte(form.bytes[1:]))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		w := &world{T: t}
		for _, form := range binaryForms {
			decoded := zeroOf(form.value)
			err := decoded.UnmarshalBinary(input)
			if len(input) < form.size {
				w.is(err, syscall.EINVAL)
				w.equal("the value after an error", decoded, zeroOf(form.value))
				continue
			}
			w.ok(err)
			encoded, err := decoded.MarshalBinary()
			if w.ok(err); !bytes.Equal(encoded, input[:form.size]) {
				t.Fatalf("%x came back as %x", input, encoded)
			}
		}
	})
}
