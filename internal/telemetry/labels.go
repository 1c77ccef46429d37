package telemetry

import (
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	// maxNames is how many topics and groups of one client get labels of their own.
	maxNames = 200
	// otherName stands for the rest. No topic can be called that.
	otherName = "(other)"
)

// labelKey is everything that a measurement's labels depend on.
type labelKey struct {
	Subject
	operation Operation
	errorType string
	outcome   string
}

// labelSet is a label set in the form that instruments take without allocating.
type labelSet struct {
	attributes []attribute.KeyValue
	add        []metric.AddOption
	record     []metric.RecordOption
}

func (r *Reporter) labelsFor(key labelKey) *labelSet {
	r.mu.RLock()
	set := r.labels[key]
	r.mu.RUnlock()
	if set != nil {
		return set
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key.Group, key.Topic = r.boundedName(key.Group), r.boundedName(key.Topic)
	set = r.labels[key]
	if set == nil {
		set = newLabelSet(key)
		r.labels[key] = set
	}
	return set
}

func (r *Reporter) boundedName(name string) string {
	if _, known := r.names[name]; known || name == "" {
		return name
	}
	if len(r.names) >= maxNames {
		return otherName
	}
	r.names[name] = struct{}{}
	return name
}

func newLabelSet(key labelKey) *labelSet {
	attributes := []attribute.KeyValue{systemKey.String("kafka")}
	if key.operation != 0 {
		attributes = append(attributes, key.operation.attributes()...)
	}
	for name, value := range map[attribute.Key]string{
		groupKey: key.Group, topicKey: key.Topic, errorTypeKey: key.errorType, outcomeKey: key.outcome,
	} {
		if value != "" {
			attributes = append(attributes, name.String(exportable(value)))
		}
	}
	option := metric.WithAttributeSet(attribute.NewSet(attributes...))
	return &labelSet{attributes, []metric.AddOption{option}, []metric.RecordOption{option}}
}

// exportable mends text that is not UTF-8, for which OTLP's exporters drop everything that they send with it.
func exportable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
