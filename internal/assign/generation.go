package assign

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// CooperativeSticky is the name by which clients know cooperative use of Sticky.
const CooperativeSticky = "cooperative-sticky"

// CooperativeGeneration dates the claims of a member of such a group, or returns -1.
// Older clients have the generation only in their user data, in one of two layouts.
func CooperativeGeneration(stated int32, userData []byte) int32 {
	if stated >= 0 {
		return stated
	}
	if len(userData) == 4 {
		return int32(binary.BigEndian.Uint32(userData))
	}
	var sticky kmsg.StickyMemberMetadata
	if sticky.ReadFrom(userData) != nil {
		return -1
	}
	return sticky.Generation
}
