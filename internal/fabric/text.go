package fabric

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize leaves room for the most links that a fabric may have.
const maxFileSize = 2 << 20

// plainSpace also takes the no-break spaces out of text that was pasted from a page.
var plainSpace = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

// readText returns a file as UTF-8 whose lines end in \n. Its errors leave out the path.
func readText(path string) (string, error) {
	data, err := readStart(path, maxFileSize+1)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("it cannot be read: %w", failed.Err)
	}
	if len(data) > maxFileSize {
		return "", fmt.Errorf("it is over %d MiB long, which is the limit", maxFileSize>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return plainSpace.Replace(string(data)), err
}

func readStart(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}

// fold returns what names have in common that differ only in letter case.
func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }
