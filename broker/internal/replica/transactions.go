package replica

import (
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
)

// Ticket is a log's, which holds only within one leader epoch, and only with the log that gave it.
type Ticket struct {
	log.Ticket
	leaderEpoch int32
	issuer      *log.Log
}

// asLeader uses the log while the node leads in epoch.
func (p *Partition) asLeader(epoch int32, use func() error) error {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return err
	}
	return use()
}

// Ticket must be taken before the coordinator is asked about a producer's transactional write.
func (p *Partition) Ticket(producerID int64, producerEpoch int16, sequence int32) (ticket Ticket, err error) {
	err = p.asLeader(AnyEpoch, func() error {
		ticket = Ticket{p.log.Ticket(producerID, producerEpoch, sequence), p.state.LeaderEpoch, p.log}
		return nil
	})
	return ticket, err
}

// AppendWithTicket is Append for a transactional batch.
func (p *Partition) AppendWithTicket(batch wire.Batch, ticket *Ticket) (Appended, error) {
	return p.write(ticket.leaderEpoch, func() (log.Appended, error) {
		return ticket.issuer.AppendWithTicket(batch, p.state.LeaderEpoch, &ticket.Ticket)
	})
}

// AppendMarker is Append for the end of a transaction.
func (p *Partition) AppendMarker(m log.Marker) (Appended, error) {
	return p.write(AnyEpoch, func() (log.Appended, error) { return p.log.AppendMarker(m, p.state.LeaderEpoch) })
}

// CheckTicket is for the group coordinator, which appends later, with AppendOwn.
func (p *Partition) CheckTicket(producerID int64, producerEpoch int16, ticket Ticket) error {
	return p.asLeader(ticket.leaderEpoch, func() error { return ticket.issuer.CheckTicket(producerID, producerEpoch, ticket.Ticket) })
}

// AdmitMarker is for the group coordinator, which appends later, with AppendOwn.
func (p *Partition) AdmitMarker(m log.Marker) error {
	return p.asLeader(AnyEpoch, func() error { return p.log.AdmitMarker(m) })
}

// AppendOwn is Append for a transactional batch that has been checked with CheckTicket or AdmitMarker.
func (p *Partition) AppendOwn(batch wire.Batch, epoch int32) (Appended, error) {
	return p.write(epoch, func() (log.Appended, error) { return p.log.AppendOwn(batch, p.state.LeaderEpoch) })
}

// Producers answers DescribeProducers, on any replica.
func (p *Partition) Producers() ([]log.Producer, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkEpoch(AnyEpoch); err != nil {
		return nil, err
	}
	return p.log.Producers(), nil
}
