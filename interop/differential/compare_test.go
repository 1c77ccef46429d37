package differential_test

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// list is a list of structs, by what each is about, since Kafka's order is often that of a hash table.
type list map[string]any

// aliases numbers the ids that a broker makes up in the order that they appear, so that both
// brokers' get the same names and a wrong one still shows.
type aliases map[string]string

func (a aliases) of(kind string, id any) string {
	key := fmt.Sprint(kind, id)
	if a[key] == "" {
		count := 1
		for other := range a {
			if strings.HasPrefix(other, kind) {
				count++
			}
		}
		a[key] = fmt.Sprintf("<%s %d>", kind, count)
	}
	return a[key]
}

var (
	uuid       = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}$`)
	ofSomeCase = regexp.MustCompile(`api\d+v\d+-`)
)

// tree turns a response into maps, lists and strings, without what two brokers cannot agree on:
// the ids that they make up, ports, paths, clocks, and the wording of messages.
func (p *probe) tree(v reflect.Value, field string, everything bool) any {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		return "null"
	case kind == reflect.Pointer:
		return p.tree(v.Elem(), field, everything)
	case kind == reflect.Struct:
		fields := map[string]any{}
		for f, value := range v.Fields() {
			if !strings.HasSuffix(f.Name, "ErrorMessage") && f.Name != "UnknownTags" {
				fields[f.Name] = p.tree(value, f.Name, everything)
			}
		}
		return fields
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		return p.listOf(v, everything)
	default:
		return p.text(v, field)
	}
}

func (p *probe) listOf(v reflect.Value, everything bool) any {
	items := list{}
	for _, item := range v.Seq2() {
		before := maps.Clone(p.aliases)
		fields := p.tree(item, "", everything).(map[string]any)
		name := identity(fields)
		ofOtherCase := ofSomeCase.MatchString(name) && !strings.Contains(name, p.name(""))
		if ofOtherCase || everything && strings.HasPrefix(name, "__") {
			p.aliases = before
			continue // a list of everything has these too
		}
		for items[name] != nil {
			name += " again"
		}
		items[name] = fields
	}
	if len(items) == 0 && v.Len() > 0 {
		return "null" // as kmsg reads a list that is empty
	}
	return items
}

func identity(fields map[string]any) string {
	if names, ok := fields["Entity"].(list); ok {
		return strings.Join(slices.Sorted(maps.Keys(names)), " and ")
	}
	for _, name := range []string{
		"Topic", "TopicID", "Partition", "Group", "GroupID", "MemberID", "InstanceID", "Key", "ApiKey", "ResourceName", "Name", "User",
		"Mechanism", "TransactionalID", "ProducerID", "Principal", "RelativeOffset", "FirstOffset",
	} {
		if text, _ := fields[name].(string); text != "" && text != "null" && text != `""` {
			return strings.Trim(text, `"`)
		}
	}
	return "item"
}

func (p *probe) text(v reflect.Value, field string) string {
	switch value := v.Interface().(type) {
	case [16]byte:
		if value == [16]byte{} {
			return "null"
		}
		return cmp.Or(p.topicNames[value], "<some>")
	case []byte:
		if field == "RecordBatches" || field == "Records" {
			return p.batches(value)
		}
		return fmt.Sprintf("%q", value)
	case []int32:
		return fmt.Sprint(slices.Sorted(slices.Values(value)))
	case []string:
		return fmt.Sprintf("%q", slices.Sorted(slices.Values(value)))
	case string:
		if value != "" && slices.Contains([]string{"ClusterID", "Dir", "Documentation"}, field) {
			return "<some>"
		}
		return fmt.Sprintf("%.300q", uuid.ReplaceAllStringFunc(value, func(id string) string { return p.aliases.of("member", id) }))
	}
	switch field {
	case "ErrorCode", "AcknowledgeErrorCode":
		if v.Int() == 0 {
			return "success"
		}
		return strings.Fields(protocol.Error(v.Int()).Error())[0]
	case "ProducerID":
		if v.Int() >= 0 {
			return p.aliases.of("producer", v.Int())
		}
	case "Port", "SessionID", "LogAppendTime", "StartTimestamp", "LastTimestamp", "TotalBytes", "UsableBytes":
		if v.Int() > 0 {
			return "<some>"
		}
	}
	return fmt.Sprint(v.Interface())
}

// batches shows headers and records. Their compressed forms may differ.
func (p *probe) batches(data []byte) string {
	var shown []string
	for len(data) > 0 {
		batch, rest, err := wire.NextBatch(data)
		if batch == nil || batch.CheckCRC() != nil {
			return fmt.Sprint(shown, " and part of a batch ", err)
		}
		h, producer := batch.Header(), "no producer"
		if h.ProducerID >= 0 {
			producer, h.ProducerID = p.aliases.of("producer", h.ProducerID), 0
		}
		if h.Attributes.Has(wire.Control) || h.Attributes.Has(wire.LogAppendTime) {
			h.BaseTime, h.MaxTime = 0, 0
		}
		records, err := batch.Records(nil)
		shown, data = append(shown, fmt.Sprintf("%s %v %.200q %v", producer, h, records, err)), rest
	}
	return fmt.Sprint(shown)
}

// compareTranscripts returns a line for each field that differs.
func compareTranscripts(kafka, ours []exchange) (differences []string) {
	for i := range min(len(kafka), len(ours)) {
		differences = append(differences, compare(kafka[i].label+": ", kafka[i].answer, ours[i].answer)...)
	}
	if len(kafka) != len(ours) || len(kafka) == 0 {
		differences = append(differences, fmt.Sprintf("Kafka gave %d answers and Ottla %d", len(kafka), len(ours)))
	}
	return differences
}

func compare(path string, kafka, ours any) (differences []string) {
	left, leftFormat := children(kafka)
	right, rightFormat := children(ours)
	if leftFormat == "" || leftFormat != rightFormat {
		if reflect.DeepEqual(kafka, ours) {
			return nil
		}
		return []string{fmt.Sprintf("%s is %s on Kafka and %s here", strings.Replace(path, ": .", ": ", 1), summary(kafka), summary(ours))}
	}
	both := maps.Clone(left)
	maps.Copy(both, right)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		differences = append(differences, compare(path+fmt.Sprintf(leftFormat, ofSomeCase.ReplaceAllString(name, "")), left[name], right[name])...)
	}
	return differences
}

// children returns the parts of a struct or a list, and how a path names one.
func children(node any) (parts map[string]any, format string) {
	switch node := node.(type) {
	case map[string]any:
		return node, ".%s"
	case list:
		return node, "[%s]"
	}
	return nil, ""
}

func summary(node any) string {
	if node == nil {
		return "absent"
	}
	return fmt.Sprintf("%.400s", strings.ReplaceAll(fmt.Sprint(node), "map[", "["))
}
