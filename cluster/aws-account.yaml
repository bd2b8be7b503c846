# What aws.yaml needs in an empty account: a private bucket, the nodes' roles, and a closed network.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  YourAddress:
    Type: String
    Description: The one IPv4 address that may connect by SSH.
    AllowedPattern: '\d+\.\d+\.\d+\.\d+'
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        { BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true }
      LifecycleConfiguration: # The parts of an upload that was killed are invisible, but billed.
        Rules: [{ Status: Enabled, AbortIncompleteMultipartUpload: { DaysAfterInitiation: 1 } }]
  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [{ "Fn::Sub": "${Bucket.Arn}" }, { "Fn::Sub": "${Bucket.Arn}/*" }]
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [{ Ref: UseBucket }]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [{ Ref: UseBucket }]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances, ec2:TerminateInstances, ec2:CreateTags]
                Resource: "*"
              - Effect: Allow
                Action: iam:PassRole
                Resource: { "Fn::GetAtt": [WorkerRole, Arn] }
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: raygest-head, Roles: [{ Ref: HeadRole }] }
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: raygest-worker, Roles: [{ Ref: WorkerRole }] }
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: raygest nodes
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: { "Fn::Sub": "${YourAddress}/32" } }
  AmongNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: { "Fn::GetAtt": [Nodes, GroupId] }
      SourceSecurityGroupId: { "Fn::GetAtt": [Nodes, GroupId] }
      IpProtocol: "-1"
Outputs:
  Bucket: { Value: { Ref: Bucket } }
  SecurityGroup: { Value: { "Fn::GetAtt": [Nodes, GroupId] } }
