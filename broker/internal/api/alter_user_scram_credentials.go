package api

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &alterUsersHandler{member: s.Member, logger: s.Logger}
		return serves(0, 0, needsOnCluster(opAlter, refuseAlterUsers), h.handle)
	})
}

type alterUsersHandler struct {
	member cluster.Membership
	logger *slog.Logger
}

func (h *alterUsersHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	edits := map[string][]func(*controller.User) error{}
	for _, asked := range req.Deletions {
		edits[asked.Name] = append(edits[asked.Name], func(user *controller.User) error { return deleteCredential(user, asked.Mechanism) })
	}
	for _, asked := range req.Upsertions {
		edits[asked.Name] = append(edits[asked.Name], func(user *controller.User) error { return setCredential(user, asked) })
	}
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		err := auth.CheckUserName(name)
		if err != nil {
			err = fmt.Errorf("%w: %w", err, protocol.ErrUnacceptableCredential)
		} else if len(edits[name]) > 1 {
			err = errUserRepeated
		} else {
			err = h.member.Applied(h.member.Editor().AlterUser(ctx, name, edits[name][0]))
		}
		if err == nil {
			h.logger.Info("SCRAM user changed", "user", name)
		}
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func scramMechanism(number int8) (string, error) {
	if all := auth.SCRAMMechanisms(); number >= 1 && int(number) <= len(all) {
		return all[number-1], nil
	}
	return "", fmt.Errorf("there is no SCRAM mechanism %d: %w", number, protocol.ErrUnsupportedSASLMechanism)
}

func deleteCredential(user *controller.User, number int8) error {
	mechanism, err := scramMechanism(number)
	if _, ok := user.Credentials[mechanism]; err == nil && !ok {
		return fmt.Errorf("the user %q has no credential for %s: %w", user.Name, mechanism, protocol.ErrResourceNotFound)
	}
	delete(user.Credentials, mechanism)
	return err
}

func setCredential(user *controller.User, asked kmsg.AlterUserSCRAMCredentialsRequestUpsertion) error {
	mechanism, err := scramMechanism(asked.Mechanism)
	if err != nil {
		return err
	}
	user.Credentials[mechanism], err = auth.FromSalted(mechanism, asked.Salt, asked.SaltedPassword, asked.Iterations)
	if err != nil {
		return fmt.Errorf("%w: %w", err, protocol.ErrUnacceptableCredential)
	}
	return nil
}

func refuseAlterUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, why *string) kmsg.Response {
	names := append(each(req.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
		each(req.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
	slices.Sort(names)
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(names), func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: clusterDenied, ErrorMessage: why}
	})}
}
