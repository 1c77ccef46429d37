// Package shape checks that a request holds what it states, before anything is allocated for it.
package shape

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// maxProduceEntries bounds the topics, partitions and tagged fields of one Produce request.
const maxProduceEntries = 200_000

// CheckProduce walks a Produce request without allocating. Its frame may
// be 100 MiB, and kmsg sizes arrays from their stated counts, so only a request
// that holds what it states, and not too much of it, may reach kmsg.
func CheckProduce(body []byte, version int16) error {
	const (
		firstFlexible = 9
		firstWithIDs  = 13

		// These are sizes in bytes.
		acksAndTimeout = 6
		topicIDSize    = 16
		partitionIndex = 4
	)
	s := skipper{data: body, flexible: version >= firstFlexible}
	s.skip(s.length(2)) // This is the transactional id.
	s.skip(acksAndTimeout)
	for topics := s.count(s.length(4)); topics > 0 && s.err == nil; topics-- {
		if version >= firstWithIDs {
			s.skip(topicIDSize)
		} else {
			s.skip(s.length(2))
		}
		for partitions := s.count(s.length(4)); partitions > 0 && s.err == nil; partitions-- {
			s.skip(partitionIndex)
			s.skip(s.length(4))
			s.skipTags()
		}
		s.skipTags()
	}
	s.skipTags()
	return s.err
}

type skipper struct {
	data     []byte
	flexible bool
	entries  int64
	err      error
}

var errCutShort = errors.New("the request states more than it holds")

// skip takes a negative size, which is a null, for zero.
func (s *skipper) skip(size int64) {
	if size > int64(len(s.data)) {
		s.data, s.err = nil, errCutShort
	} else if size > 0 {
		s.data = s.data[size:]
	}
}

func (s *skipper) uvarint() int64 {
	value, n := binary.Uvarint(s.data)
	if n <= 0 || value >= 1<<32 {
		s.data, s.err = nil, errCutShort
		return 0
	}
	s.data = s.data[n:]
	return int64(value)
}

// length reads a length that is width bytes long in versions that are not flexible.
func (s *skipper) length(width int64) int64 {
	if s.flexible {
		return s.uvarint() - 1
	}
	field := s.data
	s.skip(width)
	if s.err != nil {
		return 0
	}
	if width == 2 {
		return int64(int16(binary.BigEndian.Uint16(field)))
	}
	return int64(int32(binary.BigEndian.Uint32(field)))
}

func (s *skipper) count(entries int64) int64 {
	s.entries += max(0, entries)
	if s.entries > maxProduceEntries {
		s.err = fmt.Errorf("the request states more than %d topics and partitions", maxProduceEntries)
	}
	return entries
}

func (s *skipper) skipTags() {
	if !s.flexible || s.err != nil {
		return
	}
	for tags := s.count(s.uvarint()); tags > 0 && s.err == nil; tags-- {
		s.uvarint()
		s.skip(s.uvarint())
	}
}
