package api

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/protocol"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite

	topicDenied       = int16(protocol.ErrTopicAuthorizationFailed)
	groupDenied       = int16(protocol.ErrGroupAuthorizationFailed)
	clusterDenied     = int16(protocol.ErrClusterAuthorizationFailed)
	transactionDenied = int16(protocol.ErrTransactionalIDAuthorizationFailed)
)

// These are all the operations that apply to a resource. The guards take out what the ACLs forbid.
const (
	commonOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	topicOperations   = commonOperations | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationDelete
	clusterOperations = commonOperations | 1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite
)

// rights are what one client may do, by the ACLs of one moment.
type rights struct {
	*authorizer
	who   acl.Subject
	rules *acl.Set
	quiet bool // A refusal is not logged, as it only filters a list, or another right may yet do.
}

// authorizer applies the cluster's ACLs on one node.
type authorizer struct {
	view       *controller.View
	partitions *cluster.Partitions
	settings   *config.Settings
	logger     *slog.Logger
	denials    backoff.Throttle
}

// newAuthorizer returns nil if the node enforces no ACLs.
func newAuthorizer(s *Services) *authorizer {
	if !s.Settings.Static.Access.HasAuthorizer() {
		return nil
	}
	return &authorizer{view: s.View, partitions: s.Partitions, settings: s.Settings.Static, logger: s.Logger}
}

func (a *authorizer) rightsOf(who acl.Subject) rights {
	return rights{authorizer: a, who: who, rules: &a.view.Access().Rules}
}

// visibleTopics returns which topics a client's pattern may match, or nil for all. The authorizer may be nil.
func (a *authorizer) visibleTopics(from *server.Client) func(topic string) bool {
	if a == nil || from.Unrestricted {
		return nil
	}
	who := from.Subject
	return func(topic string) bool { return a.rightsOf(who).quietly().topic(opDescribe, topic) }
}

func (r rights) quietly() rights {
	r.quiet = true
	return r
}

func (r rights) may(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	verdict := r.rules.Decide(r.who, op, kind, name)
	if verdict == acl.Allowed || verdict == acl.Unruled && r.settings.Access.AllowIfNoACL {
		return true
	}
	if !r.quiet && r.denials.Allow() {
		r.logger.Warn("denied by the ACLs", "principal", r.who.Principal, "host", r.who.Address,
			"operation", op.String(), "type", kind.String(), "name", name[:min(len(name), 300)])
	}
	return false
}

func (r rights) topic(op kmsg.ACLOperation, name string) bool {
	return r.may(op, kmsg.ACLResourceTypeTopic, name)
}

func (r rights) group(op kmsg.ACLOperation, id string) bool {
	return r.may(op, kmsg.ACLResourceTypeGroup, id)
}

func (r rights) transaction(op kmsg.ACLOperation, id string) bool {
	return r.may(op, kmsg.ACLResourceTypeTransactionalId, id)
}

func (r rights) cluster(op kmsg.ACLOperation) bool {
	return r.may(op, kmsg.ACLResourceTypeCluster, acl.ClusterName)
}

// topicCode is 0 if the operation is allowed. An id that is not known is refused
// here, since the handler might know it a moment later.
func (r rights) topicCode(op kmsg.ACLOperation, ref cluster.TopicRef) int16 {
	ref = r.partitions.Resolve(ref)
	if ref.ByID && ref.Name == "" {
		return int16(protocol.ErrUnknownTopicID)
	}
	return unless(r.topic(op, ref.Name), topicDenied)
}

func (r rights) configCode(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) int16 {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return unless(r.topic(op, name), topicDenied)
	case kmsg.ConfigResourceTypeGroupConfig:
		return unless(r.group(op, name), groupDenied)
	}
	return unless(r.cluster(op), clusterDenied)
}

func (r rights) transactionAndGroupCode(id, group string) int16 {
	if !r.transaction(opWrite, id) {
		return transactionDenied
	}
	return unless(r.group(opRead, group), groupDenied)
}

func (r rights) mayCreate(topic string) bool {
	return r.quietly().cluster(opCreate) || r.topic(opCreate, topic)
}

func unless(allowed bool, code int16) int16 {
	if allowed {
		return 0
	}
	return code
}

// narrow takes what the client may not do out of a handler's set of authorized operations.
func (r rights) narrow(operations *int32, kind kmsg.ACLResourceType, name string) {
	for op := opRead; op <= opIdempotentWrite && *operations > 0; op++ { // They are negative if they were not asked for.
		if *operations&(1<<op) != 0 && !r.quietly().may(op, kind, name) {
			*operations &^= 1 << op
		}
	}
}

// narrowCluster shows nothing to a client who may not describe the cluster.
func (r rights) narrowCluster(operations *int32) {
	if *operations > 0 && !r.quietly().cluster(opDescribe) {
		*operations = 0
	}
	r.narrow(operations, kmsg.ACLResourceTypeCluster, acl.ClusterName)
}

// lacking is the message for a refusal, where the response has room for one.
func (r rights) lacking(op kmsg.ACLOperation, where string) *string {
	return errorMessage(fmt.Errorf("%.300s lacks the %s permission on %s", r.who.Principal, strings.ToLower(op.String()), where))
}
