// Package input takes the files of a command line to a cluster: it reads them,
// tells each document's format by its content, and merges what they say.
// Its errors are [cluster.Problems].
package input

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// StdinName is what positions call standard input.
const StdinName = "<stdin>"

// MaxBytes is the largest file that is read, before and after unpacking. Only plans may exceed [document.MaxBytes].
const MaxBytes = 256 << 20

// A File is an input's content, and the name by which messages refer to it.
type File struct {
	Name string
	Data []byte
	// InFolder is set if it was found and not named. Only its Kubernetes objects are read.
	InFolder bool
	// Settle is set in place of Data for a live source. It fills in what all the files together leave open.
	// It does not cross into the lab, which takes no live source.
	Settle func(cluster.Description) cluster.Description `json:"-"`
}

// Read reads the files at paths; "-" is stdin. It stops reading one at [MaxBytes].
func Read(paths []string, stdin io.Reader) ([]File, error) {
	var files []File
	var problems cluster.Problems
	stdinUsed := false
	for _, path := range paths {
		file := File{Name: path}
		var err error
		switch {
		case path != "-":
			file.Data, err = readFile(path)
		case stdinUsed:
			problems.Addf(cluster.Pos{File: StdinName}, `give "-" only once`, "standard input cannot be read twice")
			continue
		default:
			stdinUsed, file.Name = true, StdinName
			file.Data, err = readLimited(stdin, 0)
		}
		switch {
		case err != nil:
			problems = append(problems, unreadable(file.Name, err))
		case len(file.Data) > MaxBytes:
			problems = append(problems, document.TooLarge(file.Name, MaxBytes)...)
		default:
			files = append(files, file)
		}
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return files, nil
}

var errDirectory = errors.New("is a directory")

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, errDirectory
	}
	return readLimited(f, info.Size())
}

// readLimited reads one byte past the limit, to tell a file at it from one beyond.
// A size that is known beforehand spares a large plan the copies of a growing buffer.
func readLimited(r io.Reader, size int64) ([]byte, error) {
	r = io.LimitReader(r, MaxBytes+1)
	if size == 0 {
		return io.ReadAll(r)
	}
	buffer := bytes.NewBuffer(make([]byte, 0, min(size, MaxBytes+1)+bytes.MinRead))
	_, err := buffer.ReadFrom(r)
	return buffer.Bytes(), err
}

func unreadable(name string, err error) cluster.Problem {
	pos := cluster.Pos{File: name}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	switch {
	case name == "":
		return cluster.Problem{Message: "a file's name is empty", Remedy: `give a path, or "-" for standard input`}
	case errors.Is(err, errDirectory):
		return cluster.Problem{Pos: pos, Message: "this is a directory", Remedy: "name the files in it, in the order in which they merge"}
	case errors.Is(err, fs.ErrNotExist):
		return cluster.Problem{Pos: pos, Message: "no such file"}
	default:
		return cluster.Problem{Pos: pos, Message: "cannot read the file: " + err.Error()}
	}
}
