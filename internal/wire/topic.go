package wire

import (
	"fmt"

	"github.com/ottla/ottla/protocol"
)

const maxTopicName = 249

// CheckTopicName returns an error that matches protocol.ErrInvalidTopic if Kafka would refuse the name.
func CheckTopicName(name string) error {
	valid := name != "" && name != "." && name != ".." && len(name) <= maxTopicName
	for i := 0; valid && i < len(name); i++ {
		c := name[i]
		valid = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '_' || c == '-'
	}
	if !valid {
		return fmt.Errorf("topic name %.300q: %w", name, protocol.ErrInvalidTopic)
	}
	return nil
}
