package producer

// SetSequence stands in for the two billion records that it takes to get there.
func (p *Producer) SetSequence(topic string, partition, sequence int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t, _ := p.topicFor(topic)
	t.partitions[partition].upcoming.sequence = sequence
}

// FlushGroups returns how many flush groups the producer keeps.
func (p *Producer) FlushGroups() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.flushes.closed) + 1
}

// FollowsKIP890 says which transaction protocol the producer has chosen.
func (t *Transactional) FollowsKIP890() bool { return t.v2 }
