package cli

import (
	"errors"
	"strconv"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes as a flag, with or without a unit. It refuses 0.
type Size uint64

func (b Size) String() string { return strconv.FormatUint(uint64(b), 10) }
func (Size) Type() string     { return "size" }

func (b *Size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n == 0 {
		return errors.New("it must be a size above 0, such as 65536, 64KiB or 8MiB")
	}
	*b = Size(n)
	return nil
}
