package mpi

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
)

// File is a file that the ranks of a communicator have opened together (MPI_File). Offsets count
// bytes, and elements are stored as they are in memory. On several machines, all must see it at one path.
//
// A collective call that fails at one rank fails at all.
type File struct {
	comm *Comm // its own
	file *os.File
}

// OpenFile opens a file at all ranks, with the flags and permissions of [os.OpenFile] (MPI_File_open).
// Only rank 0 creates or truncates it.
func OpenFile(c *Comm, name string, flag int, perm fs.FileMode) (*File, error) {
	own, err := c.Dup()
	if err != nil {
		return nil, err
	}
	f := &File{comm: own}
	open := func(turn bool, flag int) (err error) {
		if flag&os.O_APPEND != 0 {
			err = errs.Invalid("a file is written at offsets, so it cannot have O_APPEND; Size says where it ends")
		} else if turn {
			f.file, err = os.OpenFile(name, flag, perm)
		}
		return f.together(err)
	}
	if err = open(c.rank == 0, flag); err == nil {
		err = open(c.rank != 0, flag&^(os.O_CREATE|os.O_EXCL|os.O_TRUNC))
	}
	if err != nil {
		_ = f.file.Close() // it may be nil
		return nil, errors.Join(err, own.Free())
	}
	return f, nil
}

// failure precedes the text of an error that travels between ranks.
type failure struct{ errno, length int }

// together returns own or, if that is nil, the error of the lowest rank that has one.
func (f *File) together(own error) error {
	c := f.comm
	if c.freed {
		return errs.New(fs.ErrClosed, "mpi: the file has been closed")
	}
	first := []int{c.Size()}
	if own != nil {
		first[0] = c.rank
	}
	if err := planAllreduce(c, fileCall, nil, first, Min[int](), true).run(); err != nil || first[0] == c.Size() {
		return err
	}
	told, text := make([]failure, 1), []byte(nil)
	if c.rank == first[0] {
		text = []byte(strings.TrimPrefix(own.Error(), "mpi: "))
		told[0] = failure{int(errs.Errno(own)), len(text)}
	}
	if err := Bcast(c, told, first[0]); err != nil {
		return err
	}
	if text == nil {
		text = make([]byte, told[0].length)
	}
	if err := Bcast(c, text, first[0]); err != nil {
		return err
	}
	if own != nil {
		return errs.New(own, "mpi: rank %d: %s", c.rank, strings.TrimPrefix(own.Error(), "mpi: "))
	}
	return errs.New(syscall.Errno(told[0].errno), "mpi: rank %d: %s", first[0], text)
}

func checkFileAccess(el *element, offset int64) error {
	if offset < 0 {
		return invalid("the offset in the file is %d; it must be at least 0", offset)
	}
	return el.err
}

// ReadAt reads into buf from an offset, and returns how many whole elements it got (MPI_File_read_at).
// They are fewer only at the end of the file, which is no error.
func ReadAt[T any](f *File, offset int64, buf []T) (int, error) {
	el := elementOf[T]()
	if err := checkFileAccess(el, offset); err != nil {
		return 0, err
	}
	n, err := f.file.ReadAt(bytesOf(buf), offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n / el.size, err
}

// WriteAt writes buf at an offset (MPI_File_write_at).
func WriteAt[T any](f *File, offset int64, buf []T) error {
	if err := checkFileAccess(elementOf[T](), offset); err != nil {
		return err
	}
	_, err := f.file.WriteAt(bytesOf(buf), offset)
	return err
}

// ReadAtAll is ReadAt at all ranks together (MPI_File_read_at_all).
func ReadAtAll[T any](f *File, offset int64, buf []T) (int, error) {
	n, err := ReadAt(f, offset, buf)
	return n, f.together(err)
}

// WriteAtAll is WriteAt at all ranks together, and returns once all have written (MPI_File_write_at_all).
func WriteAtAll[T any](f *File, offset int64, buf []T) error {
	return f.together(WriteAt(f, offset, buf))
}

// Size returns the file's length in bytes (MPI_File_get_size).
func (f *File) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// SetSize truncates or extends the file, at all ranks together (MPI_File_set_size).
func (f *File) SetSize(size int64) error {
	err := f.together(nil) // earlier writes come first
	if err != nil {
		return err
	}
	if f.comm.rank == 0 {
		err = f.file.Truncate(size)
	}
	return f.together(err)
}

// Sync returns once what all ranks have written is on the storage device (MPI_File_sync).
func (f *File) Sync() error { return f.together(f.file.Sync()) }

// Close closes the file at all ranks together (MPI_File_close). f may be nil.
func (f *File) Close() error {
	if f == nil {
		return nil
	}
	err := f.comm.engine.whileClosing(func() error { return f.together(f.file.Close()) })
	return errors.Join(err, f.comm.Free())
}
