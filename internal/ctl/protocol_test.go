package ctl_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
)

// bodies lists every type that travels.
var bodies = []any{
	ctl.Header{}, ctl.Hello{}, ctl.Index{}, ctl.TableIndex{}, ctl.Handle{}, ctl.Blob{}, ctl.Device{}, ctl.Port{},
	ctl.Open{}, ctl.Opened{}, ctl.RegMR{}, ctl.MovePages{}, ctl.WatchMemory{}, ctl.Keys{}, ctl.CreateCQ{}, ctl.CQ{}, ctl.CreateQP{}, ctl.QueueIDs{},
	ctl.QP{}, ctl.ModifyQP{}, ctl.Explanation{}, ctl.Route{}, ctl.AV{}, ctl.QPAttr{}, ib.GID{}, ib.PKey(0),
}

// fill gives every field a value that is not zero, so that one left behind shows.
func fill(v reflect.Value, rng *rand.Rand) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), rng)
		}
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), rng)
		}
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(rng.Uint64() | 1))
	default:
		v.SetUint(rng.Uint64() | 1)
	}
}

func filled[T any]() (value T) {
	fill(reflect.ValueOf(&value).Elem(), rand.New(rand.NewPCG(1, 2)))
	return value
}

func TestEveryBodyRoundTrips(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, body := range bodies {
		in, out := reflect.New(reflect.TypeOf(body)), reflect.New(reflect.TypeOf(body))
		fill(in.Elem(), rng)
		message := ctl.Encode(ctl.Header{ID: 1, Code: 2}, in.Elem().Interface(), nil, ctl.Text("words"))
		var header ctl.Header
		var text ctl.Text
		rest := message
		for _, part := range []any{&header, out.Interface(), &text} {
			var err error
			if rest, err = ctl.Decode(rest, part); err != nil {
				t.Fatal(err)
			}
		}
		if header != (ctl.Header{ID: 1, Code: 2}) || !in.Elem().Equal(out.Elem()) || text != "words" || len(rest) > 0 {
			t.Errorf("%T %+v came back as %+v, %+v, %q", body, in, header, out, text)
		}
		if _, err := ctl.Decode(make([]byte, binary.Size(body)-1), out.Interface()); !errors.Is(err, syscall.EPROTO) {
			t.Errorf("%T one byte short: got %v, want EPROTO", body, err)
		}
	}
}

// Any two versions must be able to refuse each other.
func TestHelloNeverChanges(t *testing.T) {
	got := fmt.Sprintf("%x", ctl.Encode(ctl.Header{ID: 7, Code: uint32(ctl.OpHello)}, ctl.Hello{Version: 0x0102}))
	if want := "07000000" + "01000000" + "02010000"; !strings.HasPrefix(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLongTextIsCut(t *testing.T) {
	if n := len(ctl.Encode(ctl.Header{}, ctl.Explanation{}, ctl.Text(strings.Repeat("x", ctl.MaxMessage)))); n != ctl.MaxMessage {
		t.Errorf("the message has %d B, want %d", n, ctl.MaxMessage)
	}
}

func TestQPAttrKeepsEveryField(t *testing.T) {
	attr := filled[ib.QPAttr]()
	packed := ctl.PackQPAttr(attr)
	attr.Cap = ib.QPCap{} // does not travel
	if got := packed.Unpack(); !reflect.DeepEqual(got, attr) {
		t.Errorf("got %+v\nwant %+v", got, attr)
	}
}

func TestPublicFormsKeepEveryField(t *testing.T) {
	device, port := filled[ctl.Device](), filled[ctl.Port]()
	device.Name, device.Host, port.Link.Megabits = [64]byte{'h', 'c', 'a'}, [256]byte{'h'}, 2500
	converted := map[string]string{"Name": "hca", "Host": "h", "Rate": "2.5"}
	for _, forms := range [][2]any{{device, device.Info()}, {port, port.Attr()}} {
		for field, value := range reflect.ValueOf(forms[1]).Fields() {
			if !field.IsExported() {
				continue
			}
			want := fmt.Sprint(reflect.ValueOf(forms[0]).FieldByName(field.Name))
			if text, is := converted[field.Name]; is {
				want = text
			}
			if got := fmt.Sprint(value); got != want {
				t.Errorf("%T.%s is %q, want %q", forms[1], field.Name, got, want)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for i, body := range bodies {
		f.Add(uint8(i), ctl.Encode(ctl.Header{ID: 1}, body))
	}
	f.Fuzz(func(t *testing.T, which uint8, message []byte) {
		body := bodies[int(which)%len(bodies)]
		first, second := reflect.New(reflect.TypeOf(body)), reflect.New(reflect.TypeOf(body))
		rest, err := ctl.Decode(message, first.Interface())
		if spare := len(message) - binary.Size(body); spare < 0 && errors.Is(err, syscall.EPROTO) {
			return
		} else if err != nil || len(rest) != spare {
			t.Fatalf("%T from %d B leaves %d B, with error %v", body, len(message), len(rest), err)
		}
		encoded := ctl.Encode(ctl.Header{}, first.Interface())[binary.Size(ctl.Header{}):]
		if _, err := ctl.Decode(encoded, second.Interface()); err != nil || !first.Elem().Equal(second.Elem()) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
