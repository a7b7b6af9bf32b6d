package ec2sim

import (
	"maps"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A creation is what a client token was first used for.
type creation struct {
	request string
	eni     *ENI
}

func (c *Cloud) createENI(p params) ([]element, error) {
	if err := p.without("PrivateIpAddress", "PrivateIpAddresses", "Ipv4Prefix", "Ipv6Addresses", "Ipv6Prefix"); err != nil {
		return nil, err
	}
	token := p.Get("ClientToken")
	first, repeated := c.tokens[token]
	switch {
	case len(token) > 64:
		return nil, refuse("InvalidParameterValue", "A client token has at most 64 characters.")
	case repeated && first.request != p.Encode():
		return nil, refuse("IdempotentParameterMismatch", "The client token was used for a request with other parameters.")
	case !repeated:
		e, err := c.newENI(p)
		if err != nil {
			return nil, err
		}
		if first = (creation{p.Encode(), e.clone()}); token != "" {
			c.tokens[token] = first
		}
	}
	e := first.eni // which may since have been deleted
	if now := c.enis[e.ID]; now != nil {
		e = now
	}
	return []element{text("clientToken", token), group("networkInterface", c.describeENI(e)...)}, nil
}

func (c *Cloud) newENI(p params) (*ENI, error) {
	subnet, err := c.subnet(p.Get("SubnetId"))
	if err != nil {
		return nil, err
	}
	e := &ENI{Subnet: subnet.ID, Description: p.Get("Description"), Groups: p.list("SecurityGroupId"), Tags: p.tags("TagSpecification.1.Tag"), creator: p.caller}
	if kind := p.Get("TagSpecification.1.ResourceType"); len(e.Tags) > 0 && kind != "network-interface" {
		return nil, refuse("InvalidParameterValue", "'%s' is not a valid taggable resource type for this operation.", kind)
	}
	if r := cluster.IPv4.Range(subnet.CIDRs); r.IsValid() {
		if _, err := c.draw(e, r, 32, 1); err != nil {
			return nil, err
		}
	}
	for _, f := range cluster.Families() {
		if _, err := c.assign(e, f, p); err != nil {
			return nil, err
		}
	}
	if len(e.Assigned) == 0 { // an IPv6-only subnet always assigns one on creation
		if _, err := c.draw(e, subnet.CIDRs[0], 128, 1); err != nil {
			return nil, err
		}
	}
	c.name(e)
	return e, c.store(e)
}

func (c *Cloud) attachENI(p params) ([]element, error) {
	e, err := c.eni(p.Get("NetworkInterfaceId"))
	if err != nil {
		return nil, err
	}
	device, err := p.number("DeviceIndex")
	if err != nil {
		return nil, err
	}
	if e.inUse() {
		return nil, refuse("InvalidNetworkInterface.InUse", "Interface: [%s] in use.", e.ID)
	}
	if err := c.attach(e, p.Get("InstanceId"), device); err != nil {
		return nil, err
	}
	return []element{text("attachmentId", e.Attachment), text("networkCardIndex", 0)}, c.store(e)
}

func (e *ENI) inUse() bool { return e.Instance != "" || time.Now().Before(e.releasing) }

func (c *Cloud) attach(e *ENI, instance string, device int) error {
	in, err := c.instance(instance)
	if err != nil {
		return err
	}
	others := c.attachedTo(instance)
	switch subnet, _ := c.subnet(e.Subnet); { // the ENI was made in it
	case subnet.Zone != in.zone:
		return refuse("InvalidParameterCombination", "You may not attach a network interface to an instance if they are not in the same availability zone")
	case len(others) >= in.ENIs:
		return refuse("AttachmentLimitExceeded", "Interface count %d exceeds the limit for %s", len(others)+1, in.Type)
	case slices.ContainsFunc(others, func(o *ENI) bool { return o.Device == device }):
		return refuse("InvalidParameterValue", "Instance '%s' already has an interface attached at device index '%d'.", instance, device)
	}
	e.Instance, e.Device, e.Attachment, e.attached = instance, device, c.newID("eni-attach"), time.Now()
	return c.withinLimits(e)
}

func (c *Cloud) detachENI(p params) ([]element, error) {
	for _, e := range c.all() {
		switch {
		case e.Instance == "" || e.Attachment != p.Get("AttachmentId"):
		case e.Device == 0:
			return nil, refuse("OperationNotPermitted", "The network interface at device index 0 and networkCard index 0 cannot be detached.")
		default:
			return done, c.detach(e)
		}
	}
	return nil, noAttachment(p.Get("AttachmentId"))
}

func noAttachment(id string) error {
	return refuse("InvalidAttachmentID.NotFound", "The attachment ID '%s' does not exist", id)
}

func (c *Cloud) detach(e *ENI) error {
	e.Instance, e.Attachment, e.Device, e.DeleteOnTermination = "", "", 0, false
	e.releasing = time.Now().Add(c.faults.lag.Detachment)
	return c.store(e)
}

func (c *Cloud) deleteENI(p params) ([]element, error) {
	e, err := c.eni(p.Get("NetworkInterfaceId"))
	if err != nil {
		return nil, err
	}
	if e.inUse() {
		return nil, refuse("InvalidNetworkInterface.InUse", "Interface: [%s] in use.", e.ID)
	}
	c.remove(e.ID)
	return done, nil
}

func (c *Cloud) modifyENI(p params) ([]element, error) {
	e, err := c.eni(p.Get("NetworkInterfaceId"))
	if err == nil {
		err = p.without("SourceDestCheck")
	}
	if err != nil {
		return nil, err
	}
	attributes := 0
	if id := p.Get("Attachment.AttachmentId"); id != "" {
		if id != e.Attachment {
			return nil, noAttachment(id)
		}
		e.DeleteOnTermination = p.Get("Attachment.DeleteOnTermination") == "true"
		attributes++
	}
	if groups := p.list("SecurityGroupId"); len(groups) > 0 {
		e.Groups = groups
		attributes++
	}
	if p.Has("Description.Value") {
		e.Description = p.Get("Description.Value")
		attributes++
	}
	if attributes != 1 {
		return nil, refuse("InvalidParameterCombination", "Exactly one attribute must be specified.")
	}
	return done, c.store(e)
}

func (c *Cloud) createTags(p params) ([]element, error) {
	for _, id := range p.list("ResourceId") {
		if _, err := c.eni(id); err != nil {
			return nil, err
		}
	}
	for _, id := range p.list("ResourceId") {
		e := c.enis[id].clone()
		maps.Copy(e.Tags, p.tags("Tag"))
		if err := c.store(e); err != nil {
			return nil, err
		}
	}
	return done, nil
}
