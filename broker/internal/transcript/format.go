package transcript

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// format prints every field of a response that is not at its default, except for those that depend
// on wording or settings. Lists are sorted, since Kafka's order is that of its hash tables.
func (s *Script) format(resp kmsg.Response) string {
	text := s.formatStruct(reflect.ValueOf(resp).Elem())
	if text == "" {
		return "ok"
	}
	if prefix := s.stage.Prefix(); prefix != "" {
		text = strings.ReplaceAll(text, prefix, "")
	}
	if len(text) > 120 {
		text = strings.NewReplacer("[{Member", "[\n  {Member", "} {Member", "}\n  {Member").Replace(text)
	}
	return text
}

func (s *Script) formatStruct(v reflect.Value) string {
	usual := reflect.New(v.Type())
	usual.Interface().(interface{ Default() }).Default()
	var parts []string
	for i := range v.NumField() {
		name, field := v.Type().Field(i).Name, v.Field(i)
		if slices.Contains([]string{"Version", "ThrottleMillis", "UnknownTags", "ErrorMessage", "HeartbeatIntervalMillis"}, name) {
			continue
		}
		switch text := s.formatValue(field); {
		case name == "Partition" || name == "Offset": // For these, zero is worth seeing.
			parts = append(parts, name+"="+text)
		case text == s.formatValue(usual.Elem().Field(i)):
		case name == "ErrorCode":
			parts = append(parts, strings.Fields(protocol.Error(field.Int()).Error())[0])
		default:
			parts = append(parts, name+"="+text)
		}
	}
	return strings.Join(parts, " ")
}

// madeUpID matches a member id that its client has not been told yet.
var madeUpID = regexp.MustCompile(`^(\w+)-[0-9a-f]{8}-[0-9a-f-]{27}$`)

func (s *Script) formatValue(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case string:
		return s.formatString(value)
	case [16]byte:
		return s.aliases[string(value[:])]
	case []byte:
		var subscription kmsg.ConsumerMemberMetadata
		if subscription.ReadFrom(value) == nil {
			return strings.Join(subscription.Topics, ",")
		}
		return string(value)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return "null"
		}
		return s.formatValue(v.Elem())
	case reflect.Struct:
		return "{" + s.formatStruct(v) + "}"
	case reflect.Slice:
		var items []string
		for i := range v.Len() {
			items = append(items, s.formatValue(v.Index(i)))
		}
		slices.Sort(items)
		return "[" + strings.Join(items, " ") + "]"
	default:
		return fmt.Sprint(v.Interface())
	}
}

func (s *Script) formatString(text string) string {
	switch alias, known := s.aliases[text]; {
	case known:
		return alias
	case text == "":
		return `""`
	case len(text) > 200:
		return fmt.Sprintf("(%d bytes)", len(text))
	default:
		return madeUpID.ReplaceAllString(text, "$1?")
	}
}
