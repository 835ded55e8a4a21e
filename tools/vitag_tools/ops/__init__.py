"""On a pole or at the centre: certificates, enrolment, checks, commissioning and the browser pages."""
