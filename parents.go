package adverb

// Device returns the device that the domain was made on.
func (pd *PD) Device() *Device { return pd.h.dev }

// PD returns the domain that the QP was made in.
func (qp *QP) PD() *PD { return qp.pd }
