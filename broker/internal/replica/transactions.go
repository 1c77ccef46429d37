package replica

import (
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
)

// Verification is a log's, which holds only within one leader epoch, and only with the log that gave it.
type Verification struct {
	log.Verification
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

// StartVerification must come before the coordinator is asked about a producer's transactional write.
func (p *Partition) StartVerification(producerID int64, producerEpoch int16, sequence int32) (verification Verification, err error) {
	err = p.asLeader(AnyEpoch, func() error {
		verification = Verification{p.log.StartVerification(producerID, producerEpoch, sequence), p.state.LeaderEpoch, p.log}
		return nil
	})
	return verification, err
}

// AppendVerified is Append for a transactional batch.
func (p *Partition) AppendVerified(batch wire.Batch, verification *Verification) (Appended, error) {
	return p.write(verification.leaderEpoch, func() (log.Appended, error) {
		return verification.issuer.AppendVerified(batch, p.state.LeaderEpoch, &verification.Verification)
	})
}

// AppendMarker is Append for the end of a transaction.
func (p *Partition) AppendMarker(m log.Marker) (Appended, error) {
	return p.write(AnyEpoch, func() (log.Appended, error) { return p.log.AppendMarker(m, p.state.LeaderEpoch) })
}

// CheckVerification is for the group coordinator, which appends later, with AppendFromCoordinator.
func (p *Partition) CheckVerification(producerID int64, producerEpoch int16, verification Verification) error {
	return p.asLeader(verification.leaderEpoch, func() error {
		return verification.issuer.CheckVerification(producerID, producerEpoch, verification.Verification)
	})
}

// AdmitMarker is for the group coordinator, which appends later, with AppendFromCoordinator.
func (p *Partition) AdmitMarker(m log.Marker) error {
	return p.asLeader(AnyEpoch, func() error { return p.log.AdmitMarker(m) })
}

// AppendFromCoordinator is Append for a transactional batch that has been checked with CheckVerification or AdmitMarker.
func (p *Partition) AppendFromCoordinator(batch wire.Batch, epoch int32) (Appended, error) {
	return p.write(epoch, func() (log.Appended, error) { return p.log.AppendFromCoordinator(batch, p.state.LeaderEpoch) })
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
