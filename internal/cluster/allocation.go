package cluster

import "strings"

// Allocation says how the agent gets ENIs and addresses from EC2, for pods with aws-eni addresses.
type Allocation struct {
	Pos     Pos
	Enabled Value[bool] `spec:"enabled,lone"`
	// Warm is how many addresses stand free, and Minimum how many the node holds at least, in each family.
	Warm            Value[int] `spec:"warm"`
	Minimum         Value[int] `spec:"minimum"`
	CooldownSeconds Value[int] `spec:"cooldownSeconds"`
	ShrinkSeconds   Value[int] `spec:"shrinkSeconds"`
	// SecurityGroups are for the ENIs that the agent creates. Without any, they get the primary ENI's.
	SecurityGroups List[string] `spec:"securityGroups"`
}

// Allocates reports whether an agent that runs the pool's pods gets their addresses from EC2.
func (p *Pool) Allocates() bool { return p.Pods.Addresses.V == AWSENI && p.Allocation.Enabled.V }

func (a *Allocation) fill(p *Pool) {
	at, warm := a.Pos.Or(p.Pos), 4
	if p.HasPrefixes() {
		warm = 16
	}
	a.Enabled.orDefault(true, at)
	a.Warm.orDefault(warm, at)
	a.Minimum.orDefault(0, at)
	a.CooldownSeconds.orDefault(30, at)
	a.ShrinkSeconds.orDefault(60, at)
}

func (r *resolver) validateAllocation(a *Allocation) {
	const day = 24 * 60 * 60
	r.within(a.Warm, "warm", 1, 10_000)
	r.within(a.Minimum, "minimum", 0, 10_000)
	r.within(a.CooldownSeconds, "cooldownSeconds", 0, day)
	r.within(a.ShrinkSeconds, "shrinkSeconds", 1, day)
	for _, group := range a.SecurityGroups.Items {
		if id, ok := strings.CutPrefix(group.V, "sg-"); !ok || id == "" || strings.Trim(id, "0123456789abcdefghijklmnopqrstuvwxyz-") != "" {
			r.problems.Addf(group.Pos, "write its ID, such as sg-0123456789abcdef0", "%q is not a security group's ID", group.V)
		}
	}
}
