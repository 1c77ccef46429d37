package metrics

// Node is the sensors of one node. In its zero value they are all nil, and cost nothing.
type Node struct {
	// RequestTime is labelled by API, and the others by topic.
	RequestTime                  *Sensor
	BytesIn, BytesOut, RecordsIn *Sensor
	ProduceErrors, FetchErrors   *Sensor
	BytesCopied                  *Sensor
}

// NewNode publishes the sensors.
func NewNode(r *Registry) *Node {
	return &Node{
		RequestTime:   r.Sensor("ottla.broker.request.time", "s", "Time from a request's arrival to its reply", "api"),
		BytesIn:       r.Sensor("ottla.broker.produce.bytes", "By", "Size of an appended batch", "topic"),
		RecordsIn:     r.Sensor("ottla.broker.produce.records", "{record}", "Records in an appended batch", "topic"),
		BytesOut:      r.Sensor("ottla.broker.fetch.bytes", "By", "Bytes fetched from a partition at once", "topic"),
		BytesCopied:   r.Sensor("ottla.broker.replication.bytes", "By", "Bytes sent to a follower from a partition at once", "topic"),
		ProduceErrors: r.Sensor("ottla.broker.produce.errors", "{error}", "Batches refused", "topic"),
		FetchErrors:   r.Sensor("ottla.broker.fetch.errors", "{error}", "Partitions whose fetch failed", "topic"),
	}
}

// Forget drops the series of a deleted topic.
func (n *Node) Forget(topic string) {
	for _, sensor := range []*Sensor{n.BytesIn, n.BytesOut, n.BytesCopied, n.RecordsIn, n.ProduceErrors, n.FetchErrors} {
		sensor.Remove(topic)
	}
}
