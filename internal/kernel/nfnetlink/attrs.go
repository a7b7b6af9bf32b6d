//go:build linux

package nfnetlink

import (
	"bytes"
	"encoding/binary"
	"iter"

	"golang.org/x/sys/unix"
)

// Attrs is a run of encoded netlink attributes. The methods that add one append, as append does.
type Attrs []byte

// MaxAttr is the most that one attribute holds: its length has 16 bits.
const MaxAttr = 1<<16 - 1 - unix.NLA_HDRLEN

// Bytes adds an attribute of at most [MaxAttr] bytes.
func (a Attrs) Bytes(kind uint16, data []byte) Attrs {
	a = binary.NativeEndian.AppendUint16(a, uint16(unix.NLA_HDRLEN+len(data)))
	a = binary.NativeEndian.AppendUint16(a, kind)
	return append(append(a, data...), make([]byte, -len(data)&3)...)
}

// Text adds a string.
func (a Attrs) Text(kind uint16, text string) Attrs { return a.Bytes(kind, append([]byte(text), 0)) }

// Uint32 adds a number in network byte order.
func (a Attrs) Uint32(kind uint16, n uint32) Attrs {
	return a.Bytes(kind, binary.BigEndian.AppendUint32(nil, n))
}

// Nest adds an attribute that holds others.
func (a Attrs) Nest(kind uint16, inner Attrs) Attrs { return a.Bytes(kind|unix.NLA_F_NESTED, inner) }

// All yields the kind and content of each attribute.
func (a Attrs) All() iter.Seq2[uint16, Attrs] {
	return func(yield func(uint16, Attrs) bool) {
		for rest := a; len(rest) >= unix.NLA_HDRLEN; {
			size := int(binary.NativeEndian.Uint16(rest))
			kind := binary.NativeEndian.Uint16(rest[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if size < unix.NLA_HDRLEN || size > len(rest) || !yield(kind, rest[unix.NLA_HDRLEN:size]) {
				return
			}
			rest = rest[min(len(rest), (size+3)&^3):]
		}
	}
}

// Get returns the content of the first attribute of the kind, or nil.
func (a Attrs) Get(kind uint16) Attrs {
	for k, content := range a.All() {
		if k == kind {
			return content
		}
	}
	return nil
}

// GetText returns the string of the kind, or "".
func (a Attrs) GetText(kind uint16) string { return string(bytes.TrimRight(a.Get(kind), "\x00")) }
