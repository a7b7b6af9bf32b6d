// Package ec2sim imitates the part of EC2 that gives instances their ENIs and addresses:
// the Query API, as the AWS SDK speaks it, and each instance's metadata service.
//
// It follows the SDK's documentation, and shares no code with the allocator that calls it.
// It touches no interface itself: whoever runs it does that, in [Config.Wire].
package ec2sim

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Where everything is.
const (
	Region  = "eu-north-1"
	Zone    = Region + "a"
	VPC     = "vpc-00000000000000001"
	Account = "111122223333"
	// DefaultGroup is the security group of an ENI that was given none.
	DefaultGroup = "sg-00000000000000001"
)

// A Config describes the VPC.
type Config struct {
	CIDRs   []netip.Prefix
	Subnets []Subnet
	// Wire is told of every change to an attached ENI, before the call that made it returns.
	// before is nil on attach, and after on detach. It must not call the cloud.
	Wire func(before, after *ENI) error
}

// A Subnet has one range in each of its families.
type Subnet struct {
	ID string
	// Zone is [Zone] if empty.
	Zone  string
	CIDRs []netip.Prefix
	Tags  map[string]string
}

// An Instance is a machine.
type Instance struct {
	ID, Type string
	// ENIs and Addresses are its limits, by default those of its type.
	ENIs, Addresses int
	// Reserved ranges go to no other instance, and to this one ahead of any others of their length.
	Reserved []netip.Prefix

	zone string
}

// An ENI is a network interface.
type ENI struct {
	ID, Subnet, Description string
	MAC                     net.HardwareAddr
	Groups                  []string
	Tags                    map[string]string
	// Assigned lists its addresses and prefixes. The first address of each family is its own.
	Assigned []netip.Prefix

	// Instance is empty while the ENI is not attached.
	Instance, Attachment string
	Device               int
	DeleteOnTermination  bool

	// creator is the instance whose role made the ENI, if any.
	creator           string
	attached, created time.Time
	// releasing is until when an ENI that was detached still counts as in use.
	releasing time.Time
}

// Addresses returns the ENI's single addresses in a family, its own first.
func (e *ENI) Addresses(f cluster.Family) []netip.Prefix { return e.held(f, true) }

// Prefixes returns the prefixes that are delegated to the ENI in a family.
func (e *ENI) Prefixes(f cluster.Family) []netip.Prefix { return e.held(f, false) }

func (e *ENI) held(f cluster.Family, single bool) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(e.Assigned), func(p netip.Prefix) bool {
		return cluster.FamilyOf(p.Addr()) != f || p.IsSingleIP() != single
	})
}

func (e *ENI) owner() string { return cmp.Or(e.Instance, e.creator) }

func (e *ENI) clone() *ENI {
	c := *e
	c.Groups, c.Tags, c.Assigned = slices.Clone(e.Groups), maps.Clone(e.Tags), slices.Clone(e.Assigned)
	return &c
}

// A Cloud is one VPC. Its methods may be called at any time, from any goroutine.
type Cloud struct {
	config Config

	mu        sync.Mutex
	serial    int
	instances map[string]*Instance
	enis      map[string]*ENI
	occupied  []netip.Prefix
	tokens    map[string]creation
	// history has every state of each ENI, for views that lag.
	history map[string][]state
	calls   []Call
	faults  faults
}

// New returns a VPC with no instances.
func New(config Config) *Cloud {
	config.Subnets = slices.Clone(config.Subnets)
	for i := range config.Subnets {
		config.Subnets[i].Zone = cmp.Or(config.Subnets[i].Zone, Zone)
	}
	return &Cloud{
		config: config, instances: map[string]*Instance{}, enis: map[string]*ENI{},
		tokens: map[string]creation{}, history: map[string][]state{},
	}
}

// Launch starts an instance with a primary ENI, and returns that as [Cloud.Add] does.
func (c *Cloud) Launch(in Instance, primary ENI) (ENI, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	enis, addresses, _ := cluster.ENILimitsOf(in.Type)
	in.ENIs, in.Addresses = cmp.Or(in.ENIs, enis), cmp.Or(in.Addresses, addresses)
	if in.ENIs == 0 || in.Addresses == 0 {
		return ENI{}, fmt.Errorf("the limits of instance type %q are not known", in.Type)
	}
	subnet, err := c.subnet(primary.Subnet)
	if err != nil {
		return ENI{}, err
	}
	in.ID, in.zone = cmp.Or(in.ID, c.newID("i")), subnet.Zone
	c.instances[in.ID] = &in
	primary.Instance, primary.Device, primary.DeleteOnTermination = in.ID, 0, true
	return c.add(&primary)
}

// Add makes an ENI as another owner would, attached if it names an instance, and returns it filled in.
// It needs only a subnet. Given no address, it gets one in each of the subnet's families.
func (c *Cloud) Add(e ENI) (ENI, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.add(&e)
}

func (c *Cloud) add(e *ENI) (ENI, error) {
	subnet, err := c.subnet(e.Subnet)
	if err != nil {
		return ENI{}, err
	}
	e = e.clone()
	if len(e.Assigned) == 0 {
		for _, r := range subnet.CIDRs {
			if _, err := c.draw(e, r, r.Addr().BitLen(), 1); err != nil {
				return ENI{}, err
			}
		}
	}
	c.name(e)
	if e.Instance != "" {
		if err := c.attach(e, e.Instance, e.Device); err != nil {
			return ENI{}, err
		}
	}
	return *e.clone(), c.store(e)
}

// Terminate ends an instance. Those of its ENIs that are not marked for deletion stay behind.
func (c *Cloud) Terminate(instance string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.attachedTo(instance) {
		marked := e.DeleteOnTermination
		if err := c.detach(e); err != nil {
			return err
		}
		if marked {
			c.remove(e.ID)
		}
	}
	delete(c.instances, instance)
	return nil
}

// ENIs returns a copy of every ENI, attached or not, oldest first.
func (c *Cloud) ENIs() []*ENI {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all()
}

// Occupy takes ranges for others' use, in place of those taken before. That fills or fragments a subnet.
func (c *Cloud) Occupy(ranges ...netip.Prefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.occupied = slices.Clone(ranges)
}

func (c *Cloud) all() []*ENI {
	var list []*ENI
	for _, id := range slices.Sorted(maps.Keys(c.enis)) {
		list = append(list, c.enis[id].clone())
	}
	return list
}

func (c *Cloud) attachedTo(instance string) []*ENI {
	return slices.DeleteFunc(c.all(), func(e *ENI) bool { return e.Instance != instance })
}

func (c *Cloud) newID(kind string) string {
	c.serial++
	return fmt.Sprintf("%s-%017x", kind, c.serial)
}

func (c *Cloud) name(e *ENI) {
	e.ID, e.created = c.newID("eni"), time.Now()
	if e.MAC == nil {
		// Falling, so that the order of MACs is not that of devices.
		e.MAC = net.HardwareAddr{0x06, 0xec, 0x02, ^byte(c.serial >> 16), ^byte(c.serial >> 8), ^byte(c.serial)}
	}
	if len(e.Groups) == 0 {
		e.Groups = []string{DefaultGroup}
	}
	if e.Tags == nil {
		e.Tags = map[string]string{}
	}
}

// store makes a changed copy the ENI's state. So a call that fails halfway changes nothing.
func (c *Cloud) store(e *ENI) error {
	before, after := c.enis[e.ID], e.clone()
	if before != nil && before.Instance == "" {
		before = nil
	}
	if after.Instance == "" {
		after = nil
	}
	if before != after && c.config.Wire != nil {
		if err := c.config.Wire(before, after); err != nil {
			return err
		}
	}
	c.enis[e.ID] = e
	c.history[e.ID] = append(c.history[e.ID], state{time.Now(), e})
	return nil
}

func (c *Cloud) remove(id string) {
	delete(c.enis, id)
	c.history[id] = append(c.history[id], state{since: time.Now()})
}

// A state is what an ENI was from some time on: nil once deleted.
type state struct {
	since time.Time
	eni   *ENI
}

// seen returns the ENIs as they were a while ago. A primary one shows from the start.
func (c *Cloud) seen(ago time.Duration) []*ENI {
	var list []*ENI
	for _, id := range slices.Sorted(maps.Keys(c.history)) {
		var then *ENI
		for i, s := range c.history[id] {
			if time.Since(s.since) >= ago || i == 0 && s.eni.Instance != "" && s.eni.Device == 0 {
				then = s.eni
			}
		}
		if then != nil {
			list = append(list, then)
		}
	}
	return list
}

func (c *Cloud) subnet(id string) (*Subnet, error) {
	if i := slices.IndexFunc(c.config.Subnets, func(s Subnet) bool { return s.ID == id }); i >= 0 {
		return &c.config.Subnets[i], nil
	}
	return nil, refuse("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", id)
}

// eni returns a copy to change and [Cloud.store].
func (c *Cloud) eni(id string) (*ENI, error) {
	if e := c.enis[id]; e != nil && c.visible(e) {
		return e.clone(), nil
	}
	return nil, noENI(id)
}

func noENI(id string) error {
	return refuse("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
}

func (c *Cloud) visible(e *ENI) bool {
	return e.Instance != "" || time.Since(e.created) >= c.faults.lag.Creation
}

func (c *Cloud) instance(id string) (*Instance, error) {
	if in := c.instances[id]; in != nil {
		return in, nil
	}
	return nil, refuse("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
}

// free returns what is left of a subnet's range, whose first four addresses and last are EC2's own.
func (c *Cloud) free(r netip.Prefix, changing *ENI) []netip.Prefix {
	taken := append(slices.Clone(c.occupied), netip.PrefixFrom(r.Addr(), r.Addr().BitLen()-2), prefixes.Single(netipx.PrefixLastIP(r)))
	for _, e := range c.enis {
		taken = append(taken, e.Assigned...)
	}
	if changing != nil {
		taken = append(taken, changing.Assigned...)
		for id, in := range c.instances {
			if id != changing.owner() {
				taken = append(taken, in.Reserved...)
			}
		}
	}
	return prefixes.Subtract([]netip.Prefix{r}, taken)
}

func (c *Cloud) room(r netip.Prefix, changing *ENI) (addresses uint64) {
	for _, p := range c.free(r, changing) {
		addresses += prefixes.Count(p, p.Addr().BitLen())
	}
	return addresses
}

// draw gives the ENI the lowest free ranges of a length, so that what was released comes back at once.
func (c *Cloud) draw(e *ENI, r netip.Prefix, bits, count int) ([]netip.Prefix, error) {
	var drawn []netip.Prefix
	free := c.free(r, e)
	var fitting, other []netip.Prefix
	if in := c.instances[e.owner()]; in != nil {
		fitting = slices.DeleteFunc(slices.Clone(in.Reserved), func(p netip.Prefix) bool { return p.Bits() != bits })
		other = in.Reserved
	}
	choices := [][]netip.Prefix{prefixes.Intersect(free, fitting), prefixes.Subtract(free, other), free}
	for range count {
		var p netip.Prefix
		found := slices.ContainsFunc(choices, func(within []netip.Prefix) (found bool) {
			p, found = prefixes.Free(within, drawn, bits)
			return found
		})
		switch {
		case found:
			drawn = append(drawn, p)
		case bits == r.Addr().BitLen():
			return nil, refuse("InsufficientFreeAddressesInSubnet", "The specified subnet does not have enough free addresses to satisfy the request.")
		case r.Addr().Is4() && c.room(r, e) < uint64(count)*16:
			return nil, refuse("InvalidParameterValue", "There aren't sufficient free Ipv4 addresses or prefixes")
		default:
			return nil, refuse("InsufficientCidrBlocks", "The specified subnet does not have enough free cidr blocks to satisfy the request.")
		}
	}
	e.Assigned = append(e.Assigned, drawn...)
	return drawn, nil
}
